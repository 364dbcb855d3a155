// Load a folder with no options in transformers.js. Takes the folder and a request as JSON, and
// prints the client's inputs and its answer.
const fs = require("node:fs");
const client = require("@huggingface/transformers");

client.env.allowRemoteModels = false;

const lists = (tensors) =>
  Object.fromEntries(
    Object.entries(tensors).flatMap(([name, x]) => (x?.tolist ? [[name, x.tolist()]] : [])),
  );

async function answer(folder, { task, model: name, texts, image, sound }) {
  // A pipeline also loads the tokenizer or the processor that its task needs.
  const parts = task && (await client.pipeline(task, folder));
  const model = name ? await client[name].from_pretrained(folder) : parts.model;
  const inputs = {};
  if (texts) {
    const tokenizer = await client.AutoTokenizer.from_pretrained(folder);
    Object.assign(inputs, tokenizer(texts, { padding: true }));
  }
  if (image) {
    const processor = await client.AutoProcessor.from_pretrained(folder);
    inputs.pixel_values = (await processor(await client.RawImage.read(image))).pixel_values;
  }
  if (sound) {
    const waveform = new Float32Array(new Uint8Array(fs.readFileSync(sound)).buffer);
    Object.assign(inputs, await parts.processor(waveform));
  }
  const outputs = model.can_generate
    ? { tokens: await model.generate({ ...inputs, max_new_tokens: 6 }) }
    : await model(inputs);
  return { inputs: lists(inputs), outputs: lists(outputs) };
}

answer(process.argv[2], JSON.parse(process.argv[3])).then((result) =>
  console.log(JSON.stringify(result, (_, x) => (typeof x === "bigint" ? Number(x) : x))),
);
