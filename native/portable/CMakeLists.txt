# For the libraries that the package carries. They may be loaded on glibc 2.31, and beside any libstdc++.
add_library(portable INTERFACE)
# A sanitizer must see the very calls that this would hide.
if(HUVM_SANITIZE)
  return()
endif()

add_library(old-glibc OBJECT old_glibc.cpp)
set_target_properties(old-glibc PROPERTIES POSITION_INDEPENDENT_CODE ON)

target_sources(portable INTERFACE $<TARGET_OBJECTS:old-glibc>)
# Collecting unused sections drops the parts of libstdc++ that need the newest calls.
target_link_options(portable INTERFACE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL LINKER:--gc-sections)
# Before glibc 2.34 these two were libraries of their own, and a newer linker would leave them out.
target_link_libraries(portable INTERFACE "-Wl,--push-state,--no-as-needed,-l:libpthread.so.0,-l:libdl.so.2,--pop-state")
