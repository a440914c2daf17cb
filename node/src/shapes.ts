// Cuts a JSON reply down to the fields that the host asked for.

/** Each kept key, with the shape of its object (or list of objects), or null for plain values. */
export type Shape = { [key: string]: Shape | null };

export function narrow(value: unknown, shape: Shape | null): unknown {
  if (Array.isArray(value)) return value.map((item) => narrowOne(item, shape));
  return narrowOne(value, shape);
}

function narrowOne(value: unknown, shape: Shape | null): unknown {
  if (typeof value === "number") return Number.isSafeInteger(value) ? value : {};
  if (typeof value !== "object" || value === null) return value;
  const kept: Record<string, unknown> = {};
  if (Array.isArray(value)) return kept;
  for (const key in shape) {
    if (Object.hasOwn(value, key)) kept[key] = narrow(Reflect.get(value, key), shape[key] ?? null);
  }
  return kept;
}
