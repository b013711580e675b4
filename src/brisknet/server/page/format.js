// Numbers and names as people read them, in the command line's notation.

const notation = (options) => new Intl.NumberFormat("en", options).format;
const fourFigures = notation({ maximumSignificantDigits: 4 });
const whole = notation({ maximumFractionDigits: 0 });
const NOTHING = "–";
const SHARES = new Set(["accuracy", "error", "frame_accuracy", "precision", "recall"]);
const HEADINGS = new Map(
  Object.entries({
    r2: "R²",
    rmse: "RMSE",
    mae: "MAE",
    mase: "MASE",
    smape: "sMAPE",
    auc: "AUC",
    naive_rmse: "RMSE of the latest value",
    frame_rmse: "frame RMSE",
    mcups: "MCUPS",
  }),
);

export function number(value) {
  if (!Number.isFinite(value)) return NOTHING;
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return value.toExponential(1);
  return size >= 1000 ? whole(value) : fourFigures(value);
}

export function percent(share, decimals = 2) {
  return Number.isFinite(share) ? `${(100 * share).toFixed(decimals)}%` : NOTHING;
}

export const isShare = (name) => SHARES.has(name);

/** A value of a job's result, by its name there. */
export function measure(name, value) {
  if (typeof value === "string") return value;
  if (Array.isArray(value)) return value.map((each) => measure(name, each)).join(", ");
  return isShare(name) ? percent(value) : number(value);
}

export const heading = (name) => HEADINGS.get(name) ?? name.replaceAll("_", " ");
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const count = (amount, noun) => `${whole(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function bytes(amount) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, amount)) / 3));
  const unit = ["bytes", "kB", "MB", "GB", "TB"][power];
  return `${number(Number((amount / 1000 ** power).toPrecision(3)))} ${unit}`;
}

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return NOTHING;
  if (seconds < 60) return `${seconds.toFixed(seconds < 1 ? 2 : 1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function moment(secondsSince1970) {
  const date = new Date(1000 * secondsSince1970);
  const isToday = date.toDateString() === new Date().toDateString();
  const style = isToday ? { timeStyle: "short" } : { month: "short", day: "numeric" };
  return date.toLocaleString(undefined, style);
}
