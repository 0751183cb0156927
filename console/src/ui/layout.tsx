// Layout components that all pages use.

import { type ReactElement, type ReactNode, useEffect, useId } from "react";
import { Link, useLocation } from "wouter";

interface Titled {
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
      <div className="heading">
        <div>
          <h1>{title}</h1>
          {note && <p className="muted">{note}</p>}
        </div>
        {actions && <div className="row">{actions}</div>}
      </div>
      {children}
    </>
  );
}

export function Card({ title, note, actions, children }: Titled): ReactElement {
  const id = useId();
  return (
    <section className="card" aria-labelledby={title && id}>
      {title && (
        <div className="heading">
          <div>
            <h2 id={id}>{title}</h2>
            {note && <p className="hint">{note}</p>}
          </div>
          {actions && <div className="row">{actions}</div>}
        </div>
      )}
      {children}
    </section>
  );
}

type Pairs = [string, ReactNode][];

export function Stats({ items }: { items: Pairs }): ReactElement {
  return <List className="stats" items={items} />;
}

export function Properties({ items }: { items: Pairs }): ReactElement {
  return <List className="facts" items={items} />;
}

function List({ className, items }: { className: string; items: Pairs }): ReactElement {
  return (
    <dl className={className}>
      {items.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** `items` are pairs of a path and its label. The last one that matches the location is marked as current. */
export function Links({ label, className, items }: { label: string; className: string; items: Pairs }): ReactElement {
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
