// The DER structures of a private key: plain (RFC 8410), and encrypted with PBKDF2 and AES-256-CBC (RFC 8018).

import { type AsnType, fromBER, Integer, Null, ObjectIdentifier, OctetString, Sequence } from "asn1js";

import type { Bytes } from "./bytes";

const OIDS = {
  Ed25519: "1.3.101.112",
  X25519: "1.3.101.110",
  pbes2: "1.2.840.113549.1.5.13",
  pbkdf2: "1.2.840.113549.1.5.12",
  hmacSha256: "1.2.840.113549.2.9",
  aes256Cbc: "2.16.840.1.101.3.4.1.42",
};

export type Curve = "Ed25519" | "X25519";

export interface EncryptedKey {
  salt: Bytes;
  iterations: number;
  iv: Bytes;
  ciphertext: Bytes;
}

export function encodePrivateKey(curve: Curve, seed: Bytes): Bytes {
  return encode(sequence(new Integer({ value: 0 }), algorithm(curve), octets(encode(octets(seed)))));
}

/** Null unless it is an Ed25519 key. */
export function decodeSeed(der: Bytes): Bytes | null {
  const [, curve, privateKey] = fieldsOf(decode(der));
  const wrapped = parametersOf(curve, "Ed25519") && bytesOf(privateKey);
  const seed = wrapped && bytesOf(decode(wrapped));
  return seed?.length === 32 ? seed : null;
}

export function encodeEncryptedKey({ salt, iterations, iv, ciphertext }: EncryptedKey): Bytes {
  const kdf = sequence(octets(salt), new Integer({ value: iterations }), algorithm("hmacSha256", new Null()));
  const scheme = sequence(algorithm("pbkdf2", kdf), algorithm("aes256Cbc", octets(iv)));
  return encode(sequence(algorithm("pbes2", scheme), octets(ciphertext)));
}

/** Null if it is malformed, or uses other algorithms. */
export function decodeEncryptedKey(der: Bytes): EncryptedKey | null {
  const [scheme, data] = fieldsOf(decode(der));
  const [kdf, cipher] = fieldsOf(parametersOf(scheme, "pbes2")?.[0]);
  // An optional key length can come before the hash.
  const [saltField, count, ...rest] = fieldsOf(parametersOf(kdf, "pbkdf2")?.[0]);
  const [salt, iv, ciphertext] = [saltField, parametersOf(cipher, "aes256Cbc")?.[0], data].map(bytesOf);
  if (!salt || !iv || !ciphertext || !(count instanceof Integer)) return null;
  return parametersOf(rest.at(-1), "hmacSha256") && { salt, iterations: Number(count.toBigInt()), iv, ciphertext };
}

function encode(value: AsnType): Bytes {
  return new Uint8Array(value.toBER());
}

/** asn1js reports most malformed input in the result's `error`, but throws for some. */
function decode(der: Bytes): AsnType | undefined {
  try {
    return fromBER(der).result;
  } catch {
    return undefined;
  }
}

function sequence(...value: AsnType[]): Sequence {
  return new Sequence({ value });
}

function octets(valueHex: Bytes): OctetString {
  return new OctetString({ valueHex });
}

function algorithm(name: keyof typeof OIDS, ...parameters: AsnType[]): Sequence {
  return sequence(new ObjectIdentifier({ value: OIDS[name] }), ...parameters);
}

function fieldsOf(value: AsnType | undefined): AsnType[] {
  return value instanceof Sequence && !value.error ? value.valueBlock.value : [];
}

function bytesOf(value: AsnType | undefined): Bytes | null {
  return value instanceof OctetString && !value.error ? new Uint8Array(value.getValue()) : null;
}

/** The parameters of an algorithm identifier, or null if it names another algorithm. */
function parametersOf(value: AsnType | undefined, name: keyof typeof OIDS): AsnType[] | null {
  const [oid, ...parameters] = fieldsOf(value);
  return oid instanceof ObjectIdentifier && oid.getValue() === OIDS[name] ? parameters : null;
}
