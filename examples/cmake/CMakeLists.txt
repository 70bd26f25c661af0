# cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.13)
project(version C)

find_package(opal 0.2 REQUIRED)
add_executable(version version.c)
target_link_libraries(version PRIVATE opal::opal)
