// Berth's kernels, in OpenCL C 1.2. kernels.h has the host's side.

// One work-group's copy, at any alignment.
typedef struct {
  ulong to;
  ulong from;
  ulong bytes;
} Tile;

kernel void berth_copy_tiles(global const Tile* tiles) {
  const Tile tile = tiles[get_group_id(0)];
  const uint lane = get_local_id(0);
  const uint lanes = get_local_size(0);
  global uchar* const to = (global uchar*)tile.to;
  global const uchar* const from = (global const uchar*)tile.from;

  // The head brings the destination to a multiple of 16 bytes.
  const uint bytes = tile.bytes;
  const uint head = min(bytes, (uint)((0 - tile.to) % 16));
  const uint words = (bytes - head) / 16;
  global uint4* const out = (global uint4*)(to + head);
  if ((tile.to ^ tile.from) % 16 == 0) {
    global const uint4* const in = (global const uint4*)(from + head);
    for (uint i = lane; i < words; i += lanes) out[i] = in[i];
  } else {
    for (uint i = lane; i < words; i += lanes)
      out[i] = as_uint4(vload16(i, from + head));
  }
  for (uint i = lane; i < head; i += lanes) to[i] = from[i];
  for (uint i = head + 16 * words + lane; i < bytes; i += lanes)
    to[i] = from[i];
}

// Philox4x32-10, as in backend/uniform.h.
uint4 Philox(ulong seed, ulong counter) {
  uint4 block = (uint4)((uint)counter, (uint)(counter >> 32), 0, 0);
  uint2 key = (uint2)((uint)seed, (uint)(seed >> 32));
  for (int round = 0; round < 10; ++round) {
    block = (uint4)(mul_hi(0xCD9E8D57U, block.z) ^ block.y ^ key.x,
                    0xCD9E8D57U * block.z,
                    mul_hi(0xD2511F53U, block.x) ^ block.w ^ key.y,
                    0xD2511F53U * block.x);
    key += (uint2)(0x9E3779B9U, 0xBB67AE85U);
  }
  return block;
}

// The bits of the double (high:low >> 11) / 2^53. It is built from integers,
// because many GPUs have no double precision.
ulong DoubleBits(uint high, uint low) {
  const ulong numerator = upsample(high, low) >> 11;
  if (numerator == 0) return 0;
  const ulong shift = clz(numerator) - 11;
  return (1022 - shift) << 52 | (numerator << shift & 0xFFFFFFFFFFFFFUL);
}

// Writes `words` 32-bit words. `type` is a backend::UniformFill::Type.
kernel void berth_fill_uniform(global uint* to, ulong words, ulong seed,
                               ulong offset, uint type) {
  for (ulong first = 4 * (ulong)get_global_id(0); first < words;
       first += 4 * (ulong)get_global_size(0)) {
    uint4 block = Philox(seed, offset / 4 + first / 4);
    if (type == 1) {
      block = as_uint4(convert_float4(block >> 8) * 0x1p-24f);
    } else if (type == 2) {
      block = as_uint4((ulong2)(DoubleBits(block.x, block.y),
                                DoubleBits(block.z, block.w)));
    }
    to[first] = block.x;
    if (first + 1 < words) to[first + 1] = block.y;
    if (first + 2 < words) to[first + 2] = block.z;
    if (first + 3 < words) to[first + 3] = block.w;
  }
}
