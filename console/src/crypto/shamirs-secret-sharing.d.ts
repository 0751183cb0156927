// The package has no type declarations.
declare module "shamirs-secret-sharing" {
  export function split(secret: Uint8Array, options: { shares: number; threshold: number }): Uint8Array[];
}
