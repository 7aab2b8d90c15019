"""ai-edge-quantizer with its recipe for 8-bit weights and activations. It runs in an environment of its own."""

from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe
from photos import arguments, normalized_photos


def main():
    args = arguments()
    ((key, signature),) = Interpreter(str(args.model)).get_signature_list().items()
    tool = quantizer.Quantizer(str(args.model), recipe.static_wi8_ai8())
    ranges = tool.calibrate({key: [{signature["inputs"][0]: photo} for photo in normalized_photos(args)]})
    args.out.write_bytes(tool.quantize(ranges).quantized_model)


if __name__ == "__main__":
    main()
