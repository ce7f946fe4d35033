// The requests that this tab has sent and not seen succeed. Each is `{form, fields, text, id}`.

const KEPT = "ripresa.unanswered";

const all = () => JSON.parse(sessionStorage.getItem(KEPT) ?? "[]");

function keep(requests) {
  if (requests.length) sessionStorage.setItem(KEPT, JSON.stringify(requests));
  else sessionStorage.removeItem(KEPT);
}

export const lastOf = (form) => all().findLast((each) => each.form === form);
export const idOf = (text) => all().find((each) => each.text === text)?.id;
export const add = (request) => keep([...all().filter(({ id }) => id !== request.id), request]);
export const remove = (isMeant) => keep(all().filter((each) => !isMeant(each)));
export const clear = () => keep([]);
