#include <algorithm>
#include <numeric>
#include <vector>

#include "absl/strings/str_format.h"
#include "bench/published/cluster.h"
#include "bench/published/commands.h"
#include "bench/published/packing.h"
#include "bench/published/variants.h"
#include "core/status_macros.h"
#include "placement/policies/best_fit.h"
#include "placement/policies/least_fragmentation.h"
#include "placement/policies/least_loaded.h"
#include "placement/policies/sampler.h"

namespace berth::published {
namespace {

// The authors' best fit gives 50 points each to 8 GPUs and to 128 cores.
constexpr internal::PointSizes kPublishedPoints = {
    .share = 8000.0 / 50, .extras = {128000.0 / 50, 0}};

// One policy's percentage for each seed.
struct Series {
  const char* policy;
  std::vector<double> percents = {};

  double Mean() const {
    return std::accumulate(percents.begin(), percents.end(), 0.0) /
           static_cast<double>(percents.size());
  }
};

struct PackingResults {
  Series least_loaded = {"least-loaded"};
  Series random = {"random"};
  Series best_fit = {"best-fit"};
  Series least_fragmentation = {"least-fragmentation"};
};

absl::StatusOr<ClusterTrace> Prepare(const PackingOptions& options) {
  BERTH_ASSIGN_OR_RETURN(ClusterTrace cluster,
                         ReadCluster(options.pods_path, options.nodes_path));
  Thin(options.thin, cluster);
  if (cluster.Capacity() == 0) {
    return absl::InvalidArgumentError("no node has a GPU");
  }
  if (cluster.Demand() == 0) {
    return absl::InvalidArgumentError("no pod asks for a GPU");
  }
  if (!options.variant.empty()) {
    BERTH_RETURN_IF_ERROR(Reweight(options.variant, cluster));
  }
  return cluster;
}

// Whether these are the lists that the paper used, judged by their contents.
bool IsPublishedInput(const ClusterTrace& cluster) {
  return cluster.pods.size() == 8152 && cluster.Demand() == 6'086'800 &&
         cluster.nodes.size() == 1213 && cluster.Capacity() == 6'212'000 &&
         std::all_of(cluster.pods.begin(), cluster.pods.end(),
                     [](const internal::Shape& pod) {
                       return pod.models == internal::kAnyModel;
                     });
}

absl::StatusOr<PackingResults> Measure(const ClusterTrace& cluster,
                                       uint64_t seeds) {
  PackingResults results;
  for (uint64_t seed = 1; seed <= seeds; ++seed) {
    BERTH_ASSIGN_OR_RETURN(const ClusterTrace trial, DrawTrial(cluster, seed));
    internal::LeastLoaded least_loaded;
    // Another seed, so that the choices are independent of the shuffle.
    internal::Sampler random(/*samples=*/1, ~seed);
    internal::BestFit best_fit(kPublishedPoints);
    internal::LeastFragmentation least_fragmentation;
    results.least_loaded.percents.push_back(PackByChoices(trial, least_loaded));
    results.random.percents.push_back(PackByChoices(trial, random));
    results.best_fit.percents.push_back(PackByRatings(trial, best_fit));
    results.least_fragmentation.percents.push_back(
        PackByRatings(trial, least_fragmentation));
  }
  return results;
}

void PrintRow(const Series& series, absl::string_view verdict = "") {
  const auto [lowest, highest] =
      std::minmax_element(series.percents.begin(), series.percents.end());
  absl::PrintF("%-19s  %8.2f  %6.2f  %7.2f%s\n", series.policy, series.Mean(),
               *lowest, *highest, verdict);
}

bool PrintJudgedRow(const Series& series, double published, double least,
                    double most) {
  const bool met = series.Mean() >= least && series.Mean() <= most;
  PrintRow(series, absl::StrFormat("  %9.2f  %.2f to %.2f: %s", published,
                                   least, most, met ? "met" : "missed"));
  return met;
}

bool PrintAgainstPublished(const PackingResults& results) {
  const auto near = [](const Series& series, double published) {
    return PrintJudgedRow(series, published, published - 0.5, published + 0.5);
  };
  const bool random = near(results.random, 87.47);
  const bool best_fit = near(results.best_fit, 93.08);
  const bool least_fragmentation =
      PrintJudgedRow(results.least_fragmentation, 95.39, 95.8, 100);
  return random && best_fit && least_fragmentation;
}

}  // namespace

absl::StatusOr<bool> RunPacking(const PackingOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const ClusterTrace cluster, Prepare(options));
  BERTH_ASSIGN_OR_RETURN(const PackingResults results,
                         Measure(cluster, options.seeds));
  const bool comparable = IsPublishedInput(cluster);
  absl::PrintF("Percent of GPUs allocated: %d pods, %d nodes, seeds 1 to %d\n",
               cluster.pods.size(), cluster.nodes.size(), options.seeds);
  absl::PrintF("\n%-19s  measured  lowest  highest%s\n", "policy",
               comparable ? "  published  target" : "");
  PrintRow(results.least_loaded);
  if (comparable) return PrintAgainstPublished(results);

  PrintRow(results.random);
  PrintRow(results.best_fit);
  PrintRow(results.least_fragmentation);
  const double margin =
      results.least_fragmentation.Mean() - results.best_fit.Mean();
  absl::PrintF(
      "\nThe published figures are for other lists.\n"
      "least-fragmentation less best-fit is %+.2f; at least 0: %s\n",
      margin, margin >= 0 ? "met" : "missed");
  return margin >= 0;
}

}  // namespace berth::published
