import type { ReactElement } from "react";
import { Route, Switch } from "wouter";

import { Links, Page } from "../../ui/layout";
import { Administrators } from "./administrators";
import { Audit } from "./audit";
import { Backup } from "./backup";
import { Certificate } from "./certificate";
import { Rotation } from "./rotation";
import { Tokens } from "./tokens";

const TABS: [path: string, title: string, tab: () => ReactElement][] = [
  ["/keys", "Certificate", Certificate],
  ["/keys/tokens", "Tokens", Tokens],
  ["/keys/administrators", "Administrators", Administrators],
  ["/keys/backup", "Backup", Backup],
  ["/keys/rotation", "Rotation", Rotation],
  ["/keys/audit", "Audit log", Audit],
];

export function Keys(): ReactElement {
  return (
    <Page title="Keys">
      <Links label="Keys" className="tabs" items={TABS.map(([path, title]) => [path, title])} />
      <Switch>
        {TABS.map(([path, , tab]) => (
          <Route key={path} path={path} component={tab} />
        ))}
      </Switch>
    </Page>
  );
}
