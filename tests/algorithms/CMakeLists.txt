reins_test(algorithms SOURCES advantages_test.cpp loop_test.cpp USES reins_algorithms reins_byte_model)
