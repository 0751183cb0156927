import "./styles/theme.css";
import "./styles/frame.css";
import "./styles/components.css";

import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";

import { App } from "./app";

// Requests are sent even if the browser reports being offline, as on an isolated network. Failures are shown, not retried.
const policy = { networkMode: "always", retry: false } as const;
const queries = new QueryClient({ defaultOptions: { queries: policy, mutations: { ...policy, gcTime: 0 } } });

createRoot(document.getElementById("root") ?? document.body).render(
  <QueryClientProvider client={queries}>
    <App />
  </QueryClientProvider>,
);
