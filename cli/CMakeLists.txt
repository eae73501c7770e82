# Each file registers its own command.
file(GLOB commands CONFIGURE_DEPENDS *.cpp)
add_executable(reins ${commands})
target_link_libraries(reins PRIVATE reins_checks reins_controller reins_monitor CLI11::CLI11)
