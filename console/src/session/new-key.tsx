// Creates an administrator's key in the browser.

import type { ReactElement } from "react";

import { type Bytes, random } from "../crypto/bytes";
import { encryptKeyFile } from "../crypto/key-file";
import { download, Field, type FormValues } from "../ui";
import { storeKeyFile } from "./store";

export const KEY_FILE_NAME = "troika-administrator-key.pem";
const PASSPHRASE_CHARACTERS_MIN = 12;

export function PassphraseFields(): ReactElement {
  const common = { type: "password", autoComplete: "new-password", required: true };
  return (
    <>
      <Field
        name="passphrase"
        label="Passphrase"
        minLength={PASSPHRASE_CHARACTERS_MIN}
        hint={`At least ${PASSPHRASE_CHARACTERS_MIN} characters. Nobody can reset it.`}
        {...common}
      />
      <Field name="again" label="Passphrase again" {...common} />
    </>
  );
}

/** Stores the encrypted key in this browser, downloads it, and returns its seed. */
export async function createKey(values: FormValues): Promise<Bytes> {
  if (values.exact("passphrase") !== values.exact("again")) throw new Error("The two passphrases differ.");
  const seed = random(32);
  const pem = await encryptKeyFile(seed, values.exact("passphrase"));
  storeKeyFile(pem);
  download(KEY_FILE_NAME, pem);
  return seed;
}
