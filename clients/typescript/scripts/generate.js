// Writes src/generated/ from the OpenAPI document. With --check, fails if it is out of date.

import assert from "node:assert";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";
import ts from "typescript";

/** @typedef {Record<string, any>} Schema */

/** These names are taken, by the DOM and by this package. */
const RENAMED = new Map([
  ["Event", "SessionEvent"],
  ["Tool", "ToolDefinition"],
]);

const HEADER = `// Generated from docs/openapi.json by \`npm run generate\`. Do not edit.
// biome-ignore-all format: generated
// biome-ignore-all lint: generated

`;

const document = JSON.parse(
  readFileSync(new URL("../../../docs/openapi.json", import.meta.url), "utf8"),
);
/** @type {Record<string, Schema>} */
const schemas = { ...document.components.schemas, SessionQuery: queryOf("/v1/sessions") };
const fields = Object.values(schemas).flatMap(fieldsOf);

const folder = new URL("../src/generated/", import.meta.url);
for (const [name, text] of Object.entries({ "types.ts": await types(), "tables.ts": tables() })) {
  const file = new URL(name, folder);
  if (!process.argv.includes("--check")) {
    mkdirSync(folder, { recursive: true });
    writeFileSync(file, HEADER + text);
  } else if (readFileSync(file, "utf8") !== HEADER + text) {
    console.error(`src/generated/${name} is stale: run \`npm run generate\` in clients/typescript`);
    process.exitCode = 1;
  }
}

/** One exported type for each schema, with its fields in camelCase. */
async function types() {
  const camelized = Object.entries(schemas).map(([name, schema]) => [name, camelize(schema)]);
  const nodes = await openapiTS(
    { ...document, paths: {}, components: { schemas: Object.fromEntries(camelized) } },
    { defaultNonNullable: false, emptyObjectsUnknown: true },
  );
  const components = nodes
    .filter(ts.isInterfaceDeclaration)
    .find((it) => it.name.text === "components");
  const listed = components?.members.find(ts.isPropertySignature)?.type;
  assert(listed && ts.isTypeLiteralNode(listed), "openapi-typescript listed no schemas");
  const aliases = listed.members.filter(ts.isPropertySignature).map((member) => {
    assert(member.type && ts.isIdentifier(member.name));
    const exported = [ts.factory.createModifier(ts.SyntaxKind.ExportKeyword)];
    const name = typeName(member.name.text);
    const alias = ts.factory.createTypeAliasDeclaration(exported, name, undefined, member.type);
    return ts.setSyntheticLeadingComments(alias, ts.getSyntheticLeadingComments(member));
  });
  const names = new Set(fields.map(([name]) => name));
  return astToString(aliases)
    .replace(/components\["schemas"\]\["(\w+)"\]/g, (_, name) => typeName(name))
    .replace(/`(\w+)`/g, (quoted, name) => (names.has(name) ? camelCase(quoted) : quoted))
    .replaceAll("@description ", "");
}

/** What the client needs to know of the document at run time. */
function tables() {
  const nested = new Set(fields.filter(([, schema]) => hasFields(schema)).map(([name]) => name));
  for (const [name, schema] of fields) {
    // wire.ts decides by a field's name alone whether to rename the keys in its value.
    if (nested.has(name) && variants(schema).some(isFreeForm)) {
      throw new Error(`\`${name}\` holds our fields in one schema and users' keys in another`);
    }
    const values = variants(schema).flatMap((it) => fieldsOf(resolve(it.additionalProperties)));
    if (values.some(([inner]) => inner !== camelCase(inner))) {
      throw new Error(`\`${name}\` is a map of objects, whose fields wire.ts cannot rename`);
    }
  }
  const eventTypes = variants({ $ref: "Event" }).flatMap((it) => it.properties?.type?.const ?? []);
  /** @type {(name: string, items: Iterable<string>) => string} */
  const set = (name, items) =>
    `export const ${name}: ReadonlySet<string> = new Set(${JSON.stringify([...items].sort(), null, 2)});\n`;
  return [
    "/** The fields whose values are objects of the API, or lists of them. */",
    set("NESTED_FIELDS", [...nested].map(camelCase)),
    "/** The types of stored events. */",
    set("EVENT_TYPES", eventTypes),
  ].join("\n");
}

/** @type {(path: string) => Schema} The query parameters of a GET, as one object. */
function queryOf(path) {
  /** @type {Schema[]} */
  const parameters = document.paths[path].get.parameters;
  const query = parameters.filter((it) => it.in === "query");
  const properties = query.map((it) => [it.name, { ...it.schema, description: it.description }]);
  return { type: "object", properties: Object.fromEntries(properties) };
}

/** @type {(schema: Schema) => Schema} */
function camelize(schema) {
  if (typeof schema !== "object") return schema;
  // The `type` fields tell the variants apart already.
  const { discriminator: _, format: __, ...copy } = schema;
  if (copy.properties) {
    const entries = Object.entries(copy.properties);
    copy.properties = Object.fromEntries(entries.map(([k, v]) => [camelCase(k), camelize(v)]));
  }
  copy.required &&= copy.required.map(camelCase);
  copy.items &&= camelize(copy.items);
  for (const key of ["oneOf", "anyOf", "allOf"]) copy[key] &&= copy[key].map(camelize);
  return copy;
}

/** @type {(schema: Schema) => [string, Schema][]} Its fields, and those of objects in it. */
function fieldsOf(schema) {
  if (typeof schema !== "object") return [];
  const own = Object.entries(schema.properties ?? {});
  return [...own, ...[...own.map(([, inner]) => inner), ...branches(schema)].flatMap(fieldsOf)];
}

/** @type {(schema: Schema) => Schema[]} All that a value, or an item of a list, may be. */
function variants(schema) {
  const resolved = resolve(schema);
  return [resolved, ...branches(resolved).flatMap(variants)];
}

/** @type {(schema: Schema) => Schema[]} */
function branches({ oneOf = [], anyOf = [], allOf = [], items = [] }) {
  return [oneOf, anyOf, allOf, items].flat();
}

/** @type {(schema: Schema) => Schema} */
function resolve(schema) {
  if (!schema?.$ref) return schema;
  return schemas[schema.$ref.split("/").at(-1)] ?? assert.fail(`there is no ${schema.$ref}`);
}

/** @type {(schema: Schema) => boolean} */
function hasFields(schema) {
  return variants(schema).some((it) => it.properties);
}

/** @type {(schema: Schema) => boolean} Whether it may be an object with keys of the user's. */
function isFreeForm(schema) {
  if (schema.properties || schema.const || schema.enum || branches(schema).length) return false;
  return !schema.type || [schema.type].flat().includes("object");
}

/** @type {(name: string) => string} */
function typeName(name) {
  return RENAMED.get(name) ?? name;
}

/** @type {(name: string) => string} */
function camelCase(name) {
  return name.replace(/_([a-z])/g, (_, letter) => letter.toUpperCase());
}
