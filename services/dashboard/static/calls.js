// A request's calls, as its record or a running race gives them.

/** Fill in what the record leaves out. With no text kept, answers are hashes, and get letters instead. */
export function callsOf({ calls, chosen, hashed }) {
  const answers = [...new Set(calls.map((call) => call.answer).filter((answer) => answer != null))];
  const letter = (place) => (place < 26 ? String.fromCharCode(65 + place) : place + 1);
  return calls.map((call, index) => ({
    start: 0,
    end: "finished",
    role: "sample",
    ...call,
    index,
    name: `${call.role ?? "sample"} ${index + 1}${call.tier ? ` (${shorten(call.tier, 24)})` : ""}`,
    returned: index === chosen,
    answer: hashed && call.answer != null ? `answer ${letter(answers.indexOf(call.answer))}` : call.answer,
  }));
}

export const waitOf = (calls) => Math.max(0, ...calls.map((call) => call.start + call.tokens));
export const tokensOf = (calls) => calls.reduce((sum, call) => sum + call.tokens, 0);

export function shorten(text, most) {
  const characters = [...text.replace(/\s+/g, " ")];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : characters.join("");
}
