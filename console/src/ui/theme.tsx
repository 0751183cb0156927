import { type ReactElement, useLayoutEffect, useState } from "react";

import { InlineSelect } from "./form";

const STORED = "troika.theme";
const THEMES = { system: "System theme", light: "Light", dark: "Dark" };

export function ThemeSelect(): ReactElement {
  const [theme, setTheme] = useState(localStorage.getItem(STORED) ?? "system");
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(STORED, theme);
  }, [theme]);
  return <InlineSelect label="Theme" options={THEMES} value={theme} onChange={setTheme} />;
}
