// Both of the NVIDIA driver's libraries, as far as Reins calls them before it opens a GPU. The declarations and
// constants are those of NVIDIA's cuda.h. Variables named MOCK_* describe the machine.

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char* Text(const char* name, const char* otherwise) { return getenv(name) ? getenv(name) : otherwise; }

CUresult cuInit(unsigned flags) {
  const char* fault = Text("MOCK_FAULT", "");
  if (strcmp(fault, "no GPU") == 0) return CUDA_ERROR_NO_DEVICE;
  if (strcmp(fault, "stub") == 0) return CUDA_ERROR_STUB_LIBRARY;
  if (strcmp(fault, "mismatch") == 0) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH ? "the driver's parts do not match" : NULL;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = atoi(Text("MOCK_CUDA", "13000"));
  return CUDA_SUCCESS;
}

// Two digits for each GPU's compute capability: "9070" is an H100 and a V100.
static const char* Capabilities(void) { return Text("MOCK_GPUS", "9090"); }

CUresult cuDeviceGetCount(int* count) {
  *count = (int)strlen(Capabilities()) / 2;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  snprintf(name, size, "Mock %.2s", Capabilities() + 2 * device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  memset(uuid->bytes, 0xa0 + device, sizeof(uuid->bytes));
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  *bytes = (size_t)80 << 30;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const int minor = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
  if (!minor && attribute != CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return CUDA_ERROR_INVALID_VALUE;
  *value = Capabilities()[2 * device + minor] - '0';
  return CUDA_SUCCESS;
}

int nvmlInit_v2(void) { return 0; }

int nvmlSystemGetDriverVersion(char* version, unsigned size) {
  snprintf(version, size, "%s", Text("MOCK_DRIVER", "580.65.06"));
  return 0;
}
