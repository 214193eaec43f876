/** Keeps the digits of whole numbers that are too large for a double, as ids often are. */
export function parse(text) {
  if (!/[\s:,[]-?\d{16,}[\s,\]}]/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && context ? JSON.rawJSON(context.source) : value;
  });
}
