find_package(Threads REQUIRED)

# Replays run through this code hundreds of times, so it is optimised in every kind of build.
add_compile_options(-O2)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(emulated-machine OBJECT machine/ledger.cpp machine/machine.cpp machine/shared_file.cpp)

file(GLOB driver_sources CONFIGURE_DEPENDS calls/*.cpp driver/*.cpp memory/*.cpp time/*.cpp)
add_library(emulated-cuda SHARED ${driver_sources})
add_library(emulated-nvidia-ml SHARED nvml.cpp)

foreach(name cuda nvidia-ml)
  target_link_libraries(emulated-${name} PRIVATE emulated-machine Threads::Threads)
  # Like the real libraries, these never call a preloaded namesake of their own functions, and are never unloaded.
  target_link_options(emulated-${name} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete LINKER:--no-undefined)
  set_target_properties(emulated-${name} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/emulator)
endforeach()
