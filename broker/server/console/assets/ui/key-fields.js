// The part of a form that edits a queue's arguments or a policy's definition.

import { bytes, duration, text } from "../lib/format.js";
import { parseInteger, parseTable } from "../lib/json.js";
import { KEY_GROUPS, argumentOf } from "../lib/queue-keys.js";
import { foldout, input, select, textarea } from "./fields.js";
import { code, exchangeName } from "./parts.js";

/** @typedef {import("../lib/queue-keys.js").Key} Key */

/** A value in units that people read, or "". @param {Key | undefined} key @param {unknown} value */
export function inWords(key, value) {
  if (typeof value !== "number") return "";
  return key?.form === "ms" ? duration(value / 1000) : key?.form === "bytes" ? bytes(value) : "";
}

export class KeyFields {
  /**
   * @param {Key["reach"]} holder
   * @param {QueueType[]} types A key is offered if any of these takes it.
   * @param {Table} present What is being edited.
   */
  constructor(holder, types, present = {}) {
    const reaches = ["argument", "policy", "operator"];
    const isOffered = (/** @type {Key} */ key) =>
      reaches.indexOf(key.reach) >= reaches.indexOf(holder) && key.types.some((type) => types.includes(type));
    this.groups = Object.entries(KEY_GROUPS)
      .map(([title, keys]) => ({ title, keys: keys.filter(isOffered) }))
      .filter(({ keys }) => keys.length);
    this.keys = this.groups.flatMap(({ keys }) => keys);
    this.holder = holder;
    this.types = types;
    this.present = present;
  }

  /** @param {Key} key */
  #name(key) {
    return this.holder === "argument" ? argumentOf(key) : key.name;
  }

  /** What its field starts with. @param {Key} key */
  #first(key) {
    const value = this.present[this.#name(key)];
    return key.form === "exchange" && value === "" ? exchangeName(value) : text(value);
  }

  /** @param {Values} values */
  view(values) {
    const offered = this.keys.map((key) => this.#name(key));
    const others = Object.entries(this.present).filter(([name]) => !offered.includes(name));
    const value = others.length ? JSON.stringify(Object.fromEntries(others)) : "";
    const groups = this.groups.map(({ title, keys }, index) => {
      const isOpen = index === 0 || keys.some((key) => this.#first(key));
      return foldout(
        title,
        isOpen,
        keys.map((key) => this.#field(key, values)),
      );
    });
    const rest = textarea("other-keys", "Other keys", { value, help: "A JSON object, added to the above." });
    return [groups, foldout("Other", others.length > 0, rest)];
  }

  /** @param {Key} key @param {Values} values */
  #field(key, values) {
    const [name, value] = [this.#name(key), this.#first(key)];
    const typed = values[name] ?? value;
    const amount = typed && inWords(key, Number(typed));
    const isForAll = this.types.every((type) => key.types.includes(type));
    const help = [amount && `${amount}. `, key.help, !isForAll && ` For ${key.types.join(" and ")} queues.`];
    const options = { value, help, aside: code(name) };
    if (key.choices) {
      // Other types take this one and then drop the oldest messages.
      const usable = key.choices.filter(
        (it) => it !== "reject-publish-dlx" || this.types.includes("classic"),
      );
      const choices = [...new Set([...usable, value])].filter(Boolean);
      return select(name, key.label, [["", "Not set"], ...choices], options);
    }
    if (!isNumeric(key)) return input(name, key.label, options);
    const placeholder = key.form === "ms" ? "milliseconds" : key.form === "bytes" && "bytes";
    return input(name, key.label, { ...options, type: "number", min: key.min, max: key.max, placeholder });
  }

  /** @param {Values} values */
  read(values) {
    const table = parseTable(values["other-keys"], "Other keys");
    for (const key of this.keys) {
      const name = this.#name(key);
      // An untouched field keeps its value exactly, even one that it cannot show.
      if (name in this.present && values[name] === this.#first(key)) table[name] = this.present[name];
      else if (values[name]) table[name] = typedValue(key, values[name]);
    }
    return table;
  }
}

/** @param {Key} key */
const isNumeric = (key) => ["ms", "bytes", "number"].includes(key.form);

/** @param {Key} key @param {string} typed */
function typedValue(key, typed) {
  if (isNumeric(key)) return parseInteger(typed);
  if (key.form === "boolean") return typed === "true";
  return key.form === "exchange" && typed === exchangeName("") ? "" : typed;
}
