import type { ReactElement } from "react";

import { type Routes, TabbedPage } from "../../ui";
import { Administrators } from "./administrators";
import { Audit } from "./audit";
import { Backup } from "./backup";
import { Certificate } from "./certificate";
import { Rotation } from "./rotation";
import { Tokens } from "./tokens";

const TABS: Routes = [
  ["/keys", "Certificate", Certificate],
  ["/keys/tokens", "Tokens", Tokens],
  ["/keys/administrators", "Administrators", Administrators],
  ["/keys/backup", "Backup", Backup],
  ["/keys/rotation", "Rotation", Rotation],
  ["/keys/audit", "Audit log", Audit],
];

export function Keys(): ReactElement {
  return <TabbedPage title="Keys" tabs={TABS} />;
}
