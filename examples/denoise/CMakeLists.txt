cmake_minimum_required(VERSION 3.18)
project(denoise_wav C)

find_package(denoise REQUIRED CONFIG HINTS "${CMAKE_CURRENT_SOURCE_DIR}/library")
find_path(SNDFILE_INCLUDE sndfile.h REQUIRED)
find_library(SNDFILE_LIBRARY sndfile REQUIRED)

add_executable(denoise_wav denoise_wav.c)
target_include_directories(denoise_wav PRIVATE "${SNDFILE_INCLUDE}")
target_link_libraries(denoise_wav PRIVATE denoise::denoise "${SNDFILE_LIBRARY}")
