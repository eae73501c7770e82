#include "proto/access.h"

#include <absl/strings/str_cat.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>

#include "base/error.h"
#include "base/secrets.h"

namespace reins {
namespace {

void Require(bool succeeded) {
  if (!succeeded) throw Error(absl::StrCat("OpenSSL cannot make a certificate: error ", absl::Hex(ERR_get_error())));
}

template <typename Object, typename Result>
auto Own(Object* object, Result (*free)(Object*)) {
  Require(object != nullptr);
  return std::unique_ptr<Object, Result (*)(Object*)>(object, free);
}

template <typename Write>
std::string Pem(const Write& write) {
  const auto buffer = Own(BIO_new(BIO_s_mem()), BIO_free);
  Require(write(buffer.get()) == 1);
  char* text = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(buffer.get(), &text));
  return {text, size};
}

}  // namespace

Access Access::Make() {
  const auto key = Own(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const auto owned = Own(X509_new(), X509_free);
  X509* certificate = owned.get();
  X509_NAME* name = X509_get_subject_name(certificate);
  const std::string names = absl::StrCat("DNS:", kServerName, ",DNS:localhost,IP:127.0.0.1");
  const auto alternatives =
      Own(X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, names.c_str()), X509_EXTENSION_free);
  // Callers pin it, so an expiry or a wrong clock could only stop a cluster that is sound.
  Require(X509_set_version(certificate, X509_VERSION_3) == 1 &&
          ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
          ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z") == 1 &&
          ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
          X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, reinterpret_cast<const unsigned char*>(kServerName), -1,
                                     -1, 0) == 1 &&
          X509_set_issuer_name(certificate, name) == 1 && X509_add_ext(certificate, alternatives.get(), -1) == 1 &&
          X509_set_pubkey(certificate, key.get()) == 1 && X509_sign(certificate, key.get(), EVP_sha256()) > 0);
  return {Pem([&](BIO* out) { return PEM_write_bio_X509(out, certificate); }), Pem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          }),
          MakeToken()};
}

}  // namespace reins
