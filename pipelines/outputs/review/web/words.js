// A row of measurements.csv or studies.csv in words. Numbers are rounded here, once.

export const STATUS_WORDS = {
  review: "⚠ Review", declined: "Not measured", measured: "Measured", failed: "✕ Failed", skipped: "Skipped",
  accepted: "✓ Accepted", rejected: "✕ Rejected", signed: "✓ Signed", unread: "Not read",
};

export const fixed = (value, digits = 1) => (value == null ? "" : Number(value.toFixed(digits)).toFixed(digits));
export const pair = (long, short, digits = 1) => [long, short].filter((v) => v != null).map((v) => fixed(v, digits)).join(" × ");
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const plural = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
export const nameOf = (finding) => finding.lesion ?? finding.label ?? finding.kind ?? "Not carried out";
export const standingOf = (finding) => finding.decision ?? (finding.needs_review ? "review" : finding.status);
export const fileOf = (study) => study.path.split(/[\\/]/).slice(-2).join("/") || study.study;

export function signed(value, digits = 1) {
  const size = value == null ? "" : fixed(Math.abs(value), digits);
  return Number(size) ? (value < 0 ? "−" : "+") + size : size;
}

export function sizeOf(finding) {
  const mm = pair(finding.long_mm, finding.short_mm) || fixed(finding.diameter_mm) || pair(finding.width_mm, finding.depth_mm, 0);
  if (finding.volume_mm3 != null && !finding.lesion) return `${fixed(finding.volume_mm3 / 1000, 0)} mL`;
  return mm && `${mm} mm`;
}
