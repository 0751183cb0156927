import "./styles/theme.css";
import "./styles/frame.css";
import "./styles/parts.css";

import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";

import { App } from "./app";

// A cluster may be on a network that the browser takes for none. A failure is shown, not hidden by retries.
const policy = { networkMode: "always", retry: false } as const;
const queries = new QueryClient({ defaultOptions: { queries: policy, mutations: { ...policy, gcTime: 0 } } });

createRoot(document.getElementById("root") ?? document.body).render(
  <QueryClientProvider client={queries}>
    <App />
  </QueryClientProvider>,
);
