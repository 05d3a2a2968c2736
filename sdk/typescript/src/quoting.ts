/** Lists the first few paths for a message. They are quoted, since code may have chosen them. */
export function some(paths: string[]): string {
  const more = paths.length > 10 ? ` and ${paths.length - 10} more` : "";
  return paths.slice(0, 10).map(quote).join(", ") + more;
}

export function quote(text: string): string {
  return printable(JSON.stringify(text));
}

/** Escapes each character that could drive a terminal, or hide or reorder text. Line feeds stay. */
export function printable(text: string): string {
  return text.replace(/[^\P{C}\n]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}
