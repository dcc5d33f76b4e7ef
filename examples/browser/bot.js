// A bot that learnt openspiel:tic_tac_toe. For another game, only `encode` changes.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

// `board` has, for each cell, the seat that took it, or null.
function encode(board, seat) {
  const plane = (owner) => board.map((cell) => Number(cell === owner));
  const observation = [...plane(null), ...plane(1 - seat), ...plane(seat), 1 - seat, seat];
  return {
    observation: new ort.Tensor("float32", observation, [1, observation.length]),
    legal_actions: new ort.Tensor("int8", plane(null), [1, board.length]),
  };
}

export async function loadBot(path) {
  const model = await ort.InferenceSession.create(path);
  return async (board, seat) => {
    const inputs = encode(board, seat);
    // A bot that samples its moves, as one with a --temperature does, takes a random number.
    if (model.inputNames.includes("random")) {
      inputs.random = new ort.Tensor("float32", [Math.random()], [1]);
    }
    return Number((await model.run(inputs)).action.data[0]);
  };
}
