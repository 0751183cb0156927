// The console's conversion of certificate and key files to PEM, on files that OpenSSL makes.

import { execFileSync } from "node:child_process";
import { createPrivateKey, X509Certificate } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { expect, test } from "@playwright/test";

import { type PemBlocks, readCertificateFiles } from "../../console/src/crypto/certificate-files.js";

const PASSWORD = "pass wörd";
const CHAIN = "cat own.pem ca.pem > c";
const ARCHIVE = 'openssl pkcs12 -export -in own.pem -certfile ca.pem -inkey own.key -out c -passout "$pass"';
const PKCS8 = `${CHAIN}; openssl pkcs8 -topk8 -in own.key -out k -passout "$pass"`;
const TRADITIONAL = `${CHAIN}; openssl pkey -traditional -in own.key -out k -passout "$pass"`;

/** Each writes the file `c`, and the file `k` unless `c` has the key. */
const PLAIN = [
  "cat ca.pem own.key own.pem | sed 's/^/  /; s/$/\\r/' | iconv -t UTF-16 > c",
  `${CHAIN}; openssl pkey -traditional -in own.key -out k`,
  `${CHAIN}; openssl pkey -in own.key -outform DER | base64 > k`,
  "openssl crl2pkcs7 -nocrl -certfile own.pem -certfile ca.pem -outform DER -out c; openssl pkey -in own.key -outform DER -out k",
  "openssl crl2pkcs7 -nocrl -certfile own.pem -certfile ca.pem -out c; cp own.key k",
  `pass=pass:; ${ARCHIVE}`,
  `${ARCHIVE} -keypbe NONE -certpbe NONE`,
];
const ENCRYPTED = [
  ARCHIVE,
  `${ARCHIVE} -legacy`,
  PKCS8,
  `${PKCS8} -outform DER -v2 des3`,
  `${TRADITIONAL} -aes128`,
  `${TRADITIONAL} -des3`,
];
const UNSUPPORTED = [`${PKCS8} -scrypt`, `${TRADITIONAL} -camellia128`];

let dir = "";
test.beforeEach(() => {
  dir = mkdtempSync(join(tmpdir(), "troika-"));
});
test.afterEach(() => {
  rmSync(dir, { recursive: true });
});

function shell(script: string): void {
  execFileSync("sh", ["-ec", `pass='pass:${PASSWORD}'; : > k; ${script}`], { cwd: dir, stdio: "pipe" });
}

function read(name: string): Buffer {
  return readFileSync(join(dir, name));
}

function convert(password: string): Promise<PemBlocks> {
  const files = ["c", "k"].map((name) => new File([new Uint8Array(read(name))], name));
  return readCertificateFiles(
    files.filter(({ size }) => size > 0),
    password,
  );
}

function fingerprints(certificates: (string | Buffer)[]): string[] {
  return certificates.map((one) => new X509Certificate(one).fingerprint256).sort();
}

for (const algorithm of ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-256"]) {
  test(`every supported file gives the same certificates and key: ${algorithm}`, async () => {
    const create = "openssl req -x509 -nodes -newkey";
    shell(`${create} ec -pkeyopt ec_paramgen_curve:P-384 -subj /CN=ca -keyout ca.key -out ca.pem`);
    shell(`${create} ${algorithm} -subj /CN=own -CA ca.pem -CAkey ca.key -keyout own.key -out own.pem`);
    for (const recipe of [...PLAIN, ...ENCRYPTED]) {
      shell(recipe);
      const isEncrypted = ENCRYPTED.includes(recipe);
      const { certificates, keys } = await convert(isEncrypted ? PASSWORD : "");
      expect(fingerprints(certificates), recipe).toEqual(fingerprints([read("own.pem"), read("ca.pem")]));
      const matches = keys.map((key) => createPrivateKey(key).equals(createPrivateKey(read("own.key"))));
      expect(matches, recipe).toEqual([true]);
      if (!isEncrypted) continue;
      await expect(convert(""), recipe).rejects.toThrow("it is encrypted, and needs its password");
      await expect(convert("wrong"), recipe).rejects.toThrow("the password does not open it");
    }
    for (const recipe of UNSUPPORTED) {
      shell(recipe);
      await expect(convert(PASSWORD), recipe).rejects.toThrow("troika tls import");
    }
    for (const recipe of [
      "echo hello > c",
      "head -c 300 own.pem > c",
      "openssl req -new -key own.key -subj /CN=a -outform DER -out c",
    ]) {
      shell(recipe);
      await expect(convert(""), recipe).rejects.toThrow(/^Cannot use c: .* damaged/);
    }
  });
}
