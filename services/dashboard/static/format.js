// Numbers and times as they are shown.

export const NONE = "–";

const known = (format) => (value) => (value == null || Number.isNaN(value) ? NONE : format(value));
const number = (options) => known(new Intl.NumberFormat("en-US", options).format);
const fixed = (digits, more) =>
  number({ minimumFractionDigits: digits, maximumFractionDigits: digits, ...more });

export const count = fixed(0);
export const tenths = fixed(1);
export const hundredths = fixed(2);
export const thousandths = fixed(3);
export const figure = number({ maximumSignificantDigits: 3 });
export const compact = number({ notation: "compact", maximumSignificantDigits: 3 });
const minus = (format) => (value) => format(value).replace("-", "−");
export const percent = minus(fixed(1, { style: "percent", signDisplay: "negative" }));
export const change = minus(fixed(1, { style: "percent", signDisplay: "exceptZero" }));
export const share = fixed(0, { style: "percent" });

const signed = (digits) => {
  const format = fixed(digits, { signDisplay: "exceptZero" });
  const show = known((value) => format(value * 100).replace("-", "−"));
  return Object.assign(show, { scale: 100 });
};
/** A difference of two shares, in percentage points. */
export const points = signed(1);
export const finePoints = signed(2);

export const times = known((value) => `${value < 2 ? hundredths(value) : tenths(value)}×`);
export const seconds = known((value) => (value < 1 ? `${count(value * 1000)} ms` : `${figure(value)} s`));
export const plural = (amount, noun) => `${count(amount)} ${noun}${Math.round(amount) === 1 ? "" : "s"}`;
export const range = ({ low, high }, format) =>
  format(low) === format(high) ? "" : `${format(low)} to ${format(high)}`;
export const ratio = (part, whole) => (whole ? part / whole : null);

const cents = known((amount) => (amount === 0 || Math.abs(amount) >= 1 ? hundredths : figure)(amount));
export const money = (amount, currency) =>
  amount == null ? NONE : [cents(amount), currency].filter(Boolean).join(" ");
/** A format for a table's column, whose heading names the currency. */
export const amount = (value) => money(value);

export const utc = (time) => new Date(time * 1000).toISOString();
export const day = (time) => utc(time).slice(0, 10);
export const moment = known((time) => utc(time).slice(0, 19).replace("T", " "));
