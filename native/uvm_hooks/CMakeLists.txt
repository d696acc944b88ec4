file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "base/audited[.]cpp$")
if(HUVM_SANITIZE)
  # A sanitizer calls dlsym before any code that it has instrumented can run, and must own `new` and `delete`.
  list(FILTER sources EXCLUDE REGEX "(dlsym|getenv|base/new)[.]cpp$")
endif()
add_library(huvm-objects OBJECT ${sources})
set_target_properties(huvm-objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(huvm-objects PUBLIC .)
set_source_files_properties(sight/scanner.cpp PROPERTIES OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/sight/scan.ptx)
set_source_files_properties(transfer/checksums.cpp PROPERTIES OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/transfer/checksums.ptx)
# GCC 12 warns wrongly of an overlap in "text" + std::string.
target_compile_options(huvm-objects PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

# The shipped hook and the tests' hook differ in one constant: see base/audit.h.
foreach(name huvm huvm-audited)
  add_library(${name} SHARED base/audited.cpp)
  target_compile_definitions(${name} PRIVATE HUVM_AUDITED=$<STREQUAL:${name},huvm-audited>)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
  target_link_options(${name} PRIVATE -Wl,-Bsymbolic -Wl,-z,defs -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_libraries(${name} PRIVATE huvm-objects portable)
endforeach()
