# cmake -DFILES=a;b -DOUTPUT=assets.cpp -P embed.cmake writes the definition of Assets().
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND entries "    {\"${name}\", R\"asset(${text})asset\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"controller/monitor/assets.h\"

std::span<const reins::monitor::Asset> reins::monitor::Assets() {
  static constexpr Asset kAssets[] = {
${entries}  };
  return kAssets;
}
")
