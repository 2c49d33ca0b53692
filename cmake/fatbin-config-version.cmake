# A program written for one release works with every later one, so any version from the one asked for will do.
execute_process(COMMAND "${CMAKE_CURRENT_LIST_DIR}/../../../bin/fatbin" --version OUTPUT_VARIABLE printed)
string(REGEX MATCH "[0-9]+(\\.[0-9]+)+" PACKAGE_VERSION "${printed}")
if(PACKAGE_VERSION VERSION_GREATER_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_EXACT TRUE)
endif()
