// Tagged unions, as the API encodes them: an object whose only field is named after the tag.

export type Variant<Union> = Union extends object ? keyof Union : never;
export type Contents<Union, Name extends PropertyKey> = Union extends Record<Name, infer Value> ? Value : never;

/** Returns the payload of a tagged union, and throws if it has another tag. */
export function variant<Union, Name extends Variant<Union>>(answer: Union, name: Name): Contents<Union, Name> {
  if (typeof answer !== "object" || answer === null || !(name in answer)) {
    throw new Error("The node's response was lost. Check whether the change was made before you try again.");
  }
  return (answer as Record<Name, Contents<Union, Name>>)[name];
}
