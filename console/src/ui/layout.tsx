// Layout components that all pages use.

import { type ReactElement, type ReactNode, useEffect, useId } from "react";
import { Link, Route, Switch, useLocation } from "wouter";

export interface Titled {
  title?: string;
  note?: ReactNode;
  actions?: ReactNode;
  children?: ReactNode;
}

export function Page({ title, note, actions, children }: Titled & { title: string }): ReactElement {
  useEffect(() => {
    document.title = `${title} · Troika`;
  }, [title]);
  return (
    <>
      <Heading actions={actions}>
        <h1>{title}</h1>
        {note && <p className="muted">{note}</p>}
      </Heading>
      {children}
    </>
  );
}

export function Card({ title, note, actions, children }: Titled): ReactElement {
  const id = useId();
  return (
    <section className="card" aria-labelledby={title && id}>
      {title && (
        <Heading actions={actions}>
          <h2 id={id}>{title}</h2>
          {note && <p className="hint">{note}</p>}
        </Heading>
      )}
      {children}
    </section>
  );
}

function Heading({ actions, children }: Pick<Titled, "actions" | "children">): ReactElement {
  return (
    <div className="heading">
      <div>{children}</div>
      {actions && <div className="row">{actions}</div>}
    </div>
  );
}

/** Values by their labels. */
export type Items = Record<string, ReactNode>;

export function Stats({ items }: { items: Items }): ReactElement {
  return <List className="stats" items={items} />;
}

export function Properties({ items }: { items: Items }): ReactElement {
  return <List className="facts" items={items} />;
}

function List({ className, items }: { className: string; items: Items }): ReactElement {
  return (
    <dl className={className}>
      {Object.entries(items).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export type Routes = [path: string, title: string, component: () => ReactElement][];

/** A page with a tab for each route. `children` are shown if no route matches. */
export function TabbedPage({
  title,
  tabs,
  children,
}: {
  title: string;
  tabs: Routes;
  children?: ReactNode;
}): ReactElement {
  return (
    <Page title={title}>
      <Links label={title} className="tabs" items={tabs} />
      <Switch>
        {tabs.map(([path, , tab]) => (
          <Route key={path} path={path} component={tab} />
        ))}
        {children}
      </Switch>
    </Page>
  );
}

/** The last link that matches the location is marked as current. */
export function Links({ label, className, items }: { label: string; className: string; items: Routes }): ReactElement {
  const [here] = useLocation();
  const current = items.findLast(([path]) => `${here}/`.startsWith(path === "/" ? "//" : `${path}/`));
  return (
    <nav aria-label={label} className={className}>
      {items.map(([path, text]) => (
        <Link key={path} href={path} aria-current={path === current?.[0] ? "page" : undefined}>
          {text}
        </Link>
      ))}
    </nav>
  );
}

/** The URL comes from a node or an administrator, so only https is rendered as a link. */
export function ExternalLink({ url, children }: { url: string; children?: ReactNode }): ReactElement {
  if (!url.startsWith("https://")) return <span>{children ?? url}</span>;
  return (
    <a href={url} target="_blank" rel="noreferrer">
      {children ?? url}
    </a>
  );
}
