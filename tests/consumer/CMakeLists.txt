# A project of a user's, built against the installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(berth REQUIRED)
add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE berth::berth)

add_executable(own_policy own_policy.cc)
target_link_libraries(own_policy PRIVATE berth::simulate)
