// Converts certificate and key files to PEM. A file can be PEM, DER or base64, and hold PKCS #1, #7, #8, #12 or SEC 1.
// This module is loaded only for an import, because node-forge is large. Its bytes are strings, one byte to a character.

import forge from "node-forge";

type Asn1 = forge.asn1.Asn1;
const { asn1, pem, pki, util } = forge;

/** What node-forge has and its type definitions lack. */
interface UntypedForge {
  asn1: { fromDer(bytes: string, options: { parseAllBytes: boolean; decodeBitStrings: boolean }): Asn1 };
  pbe: { opensslDeriveBytes(password: string, salt: string, length: number): string };
}
const untyped = forge as unknown as UntypedForge;

/** Structures are recognized by the tags of their fields: 2 is an integer, 4 an octet string and 16 a sequence. */
const SIGNED_PART_OF_CERTIFICATE = /^(128 )?2 16 16 16 16 16/;
const KEY_LABELS: [RegExp, string][] = [
  [/^2 16 4/, "PRIVATE KEY"],
  [/^2 4/, "EC PRIVATE KEY"],
  [/^2( 2){8}/, "RSA PRIVATE KEY"],
];
const PEM_CIPHERS: Record<string, [forge.cipher.Algorithm, number] | undefined> = {
  "AES-128-CBC": ["AES-CBC", 16],
  "AES-192-CBC": ["AES-CBC", 24],
  "AES-256-CBC": ["AES-CBC", 32],
  "DES-EDE3-CBC": ["3DES-CBC", 24],
};
const UNSUPPORTED = "the console does not support its encryption. Import it with `troika tls import`";

export interface PemBlocks {
  certificates: string[];
  keys: string[];
}

export async function readCertificateFiles(files: File[], password: string): Promise<PemBlocks> {
  const blocks: string[] = [];
  for (const file of files) {
    const bytes = Array.from(new Uint8Array(await file.arrayBuffer()), (byte) => String.fromCharCode(byte)).join("");
    try {
      const found = decodeFile(bytes, password).flatMap((value) => findBlocks(value, password));
      if (found.length === 0) throw new Error("it is not a key or certificate, or is damaged");
      blocks.push(...found);
    } catch (error) {
      throw new Error(`Cannot use ${file.name}: ${(error as Error).message}.`);
    }
  }
  const isCertificate = (block: string): boolean => block.startsWith("-----BEGIN CERTIFICATE");
  return { certificates: blocks.filter(isCertificate), keys: blocks.filter((block) => !isCertificate(block)) };
}

function decodeFile(bytes: string, password: string): Asn1[] {
  // PEM is ASCII, so dropping other bytes also handles encodings such as UTF-16.
  const text = bytes.replace(/[^\n -~]/g, "");
  if (!text.includes("-----BEGIN ")) return parse(/^[\w\s+/=]+$/.test(text) ? util.decode64(text) : bytes);
  return text
    .split("-----BEGIN ")
    .slice(1)
    .flatMap((block) => {
      const [label = "", body = "", end] = block.split("-----");
      if (!/CERTIFICATE$|PRIVATE KEY$|^PKCS/.test(label)) return [];
      const [, cipher, iv = "", rest = body] = /DEK-Info: *([\w-]+),(\w+)(.*)/s.exec(body) ?? [];
      const der = util.decode64(rest);
      const values = cipher ? decryptPem(cipher, util.hexToBytes(iv), der, password) : parse(der);
      if (values.length === 0 || !end?.startsWith("END")) throw new Error(`its ${label.toLowerCase()} is damaged`);
      return values;
    });
}

/** Searches the containers of PKCS #7 and #12. The cluster checks that the certificates and the key belong together. */
function findBlocks(value: Asn1, password: string): string[] {
  const [tags, fields] = [tagsOf(value), fieldsOf(value)];
  const search = (values: Asn1[]): string[] => values.flatMap((inner) => findBlocks(inner, password));
  const isCertificate = tags === "16 16 3" && SIGNED_PART_OF_CERTIFICATE.test(tagsOf(fields[0]));
  const type = isCertificate ? "CERTIFICATE" : KEY_LABELS.find(([pattern]) => pattern.test(tags))?.[1];
  if (type) return [pem.encode({ type, body: asn1.toDer(value).getBytes() })];
  if (value.type === asn1.Type.OCTETSTRING) return search(parse(bytesOf(value)));
  // An encrypted key, or an encrypted part of an archive.
  if (tags === "16 4" || tags === "6 16 128") return search(decrypt(...(fields.slice(-2) as [Asn1, Asn1]), password));
  // The last field of an archive is its MAC, and a set holds attributes.
  return search(tags === "2 16 16" ? fields.slice(0, 2) : fields.filter(({ type }) => type !== asn1.Type.SET));
}

function decrypt(algorithm: Asn1, ciphertext: Asn1, password: string): Asn1[] {
  const data = asn1.create(asn1.Class.UNIVERSAL, asn1.Type.OCTETSTRING, false, bytesOf(ciphertext));
  const info = asn1.create(asn1.Class.UNIVERSAL, asn1.Type.SEQUENCE, true, [algorithm, data]);
  // PBES2 takes the password in UTF-8, and the older schemes in UTF-16.
  const isPbes2 = asn1.derToOid(bytesOf(fieldsOf(algorithm)[0])) === pki.oids.pkcs5PBES2;
  try {
    const plain = pki.decryptPrivateKeyInfo(info, isPbes2 ? util.encodeUtf8(password) : password) as Asn1 | null;
    if (plain) return [plain];
  } catch (error) {
    if (/support|iteration/i.test(String(error))) throw new Error(UNSUPPORTED);
  }
  throw passwordError(password);
}

/** OpenSSL's traditional encryption of a PEM block. */
function decryptPem(name: string, iv: string, ciphertext: string, password: string): Asn1[] {
  const [algorithm, keyBytes] = PEM_CIPHERS[name] ?? [];
  if (!algorithm || !keyBytes) throw new Error(UNSUPPORTED);
  const key = untyped.pbe.opensslDeriveBytes(util.encodeUtf8(password), iv.slice(0, 8), keyBytes);
  const cipher = forge.cipher.createDecipher(algorithm, key);
  cipher.start({ iv });
  cipher.update(util.createBuffer(ciphertext));
  const values = cipher.finish() ? parse(cipher.output.getBytes()) : [];
  if (!KEY_LABELS.some(([pattern]) => pattern.test(tagsOf(values[0])))) throw passwordError(password);
  return values;
}

function passwordError(password: string): Error {
  return new Error(password ? "the password does not open it" : "it is encrypted, and needs its password");
}

/** Returns the value, or an empty list if it is malformed. */
function parse(der: string): Asn1[] {
  try {
    return [untyped.asn1.fromDer(der, { parseAllBytes: false, decodeBitStrings: false })];
  } catch {
    return [];
  }
}

function fieldsOf(value: Asn1 | undefined): Asn1[] {
  return Array.isArray(value?.value) ? value.value : [];
}

function tagsOf(value: Asn1 | undefined): string {
  return fieldsOf(value)
    .map(({ tagClass, type }) => tagClass | type)
    .join(" ");
}

/** BER can split an octet string into parts. */
function bytesOf(value: Asn1 | undefined): string {
  return typeof value?.value === "string" ? value.value : fieldsOf(value).map(bytesOf).join("");
}
