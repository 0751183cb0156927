import { type ReactElement, useLayoutEffect, useState } from "react";

const STORED = "troika.theme";

export function ThemeSelect(): ReactElement {
  const [theme, setTheme] = useState(localStorage.getItem(STORED) ?? "system");
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(STORED, theme);
  }, [theme]);
  return (
    <select aria-label="Theme" value={theme} onChange={(event) => setTheme(event.target.value)}>
      <option value="system">System theme</option>
      <option value="light">Light</option>
      <option value="dark">Dark</option>
    </select>
  );
}
