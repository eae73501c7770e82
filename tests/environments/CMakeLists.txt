reins_test(environments SOURCES math_test.cpp USES reins_environments)
reins_test(built_in SOURCES code_test.cpp vision_and_puzzle_test.cpp USES reins_environments)
reins_test(external SOURCES external_test.cpp USES reins_config reins_environments)
