cmake_minimum_required(VERSION 3.16)
project(huvm LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra)
include_directories(native)

# The linter and the sanitizers set CMAKE_UNITY_BUILD, which merges sources so that headers are parsed less often.
# Much larger batches slow clang-tidy's bugprone-exception-escape, which follows every call that it can see.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 20)

set(HUVM_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")
if(HUVM_SANITIZE)
  add_compile_options(-fsanitize=${HUVM_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${HUVM_SANITIZE})
endif()

add_subdirectory(native/portable)
add_subdirectory(native/uvm_hooks)

# Only cmake-js knows where Node's headers are.
if(CMAKE_JS_VERSION)
  add_subdirectory(native/addon)
endif()
add_subdirectory(native/emulator)
# Like the real driver, its stand-ins load wherever the hook does.
target_link_libraries(emulated-cuda PRIVATE portable)
target_link_libraries(emulated-nvidia-ml PRIVATE portable)
