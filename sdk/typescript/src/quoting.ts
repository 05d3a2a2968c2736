/** Lists the first few paths for a message. They are quoted, since code may have chosen them. */
export function some(paths: string[]): string {
  const escaped = (character: string) => `\\u{${character.codePointAt(0)?.toString(16)}}`;
  const quoted = paths.slice(0, 10).map((path) => JSON.stringify(path).replace(/\p{C}/gu, escaped));
  const more = paths.length > 10 ? ` and ${paths.length - 10} more` : "";
  return quoted.join(", ") + more;
}
