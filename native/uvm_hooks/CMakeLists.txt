file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(HUVM_SANITIZE)
  # A sanitizer calls dlsym before any code that it has instrumented can run, and must own the heap.
  list(FILTER sources EXCLUDE REGEX "(dlsym|base/heap)[.]cpp$")
endif()
add_library(huvm SHARED ${sources})
target_include_directories(huvm PRIVATE .)
# GCC 12 warns wrongly of an overlap in "text" + std::string.
target_compile_options(huvm PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
set_target_properties(huvm PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
target_link_options(huvm PRIVATE -Wl,-Bsymbolic -Wl,-z,defs -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(huvm PRIVATE portable)
