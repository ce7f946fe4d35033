// The table of operations. A row is parsed from JSON only when it is first used, since most
// programs use few of them.

const { parse, rows } = realm;

const operations = { __proto__: null };

provide({ operationNamed: (name) => (operations[name] ??= parse(rows[name])) });
