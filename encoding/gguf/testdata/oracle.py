"""Writes oracle.gguf with the gguf package: a value of each type, and weights that it has quantised and read back.

Run it in this folder.
"""

import gguf
import numpy as np


def main() -> None:
    writer = gguf.GGUFWriter("oracle.gguf", "test")
    writer.add_custom_alignment(64)
    for kind in ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"):
        getattr(writer, "add_" + kind)(kind, 7 if kind[0] == "u" else -7)
    writer.add_bool("bool", True)
    writer.add_string("string", "wéft\n")
    writer.add_array("strings", ["a", "", "▁b"])
    writer.add_array("floats", [0.5, -2.0])
    writer.add_array("nested", [[1, 2], [3]])

    x = np.random.default_rng(1).standard_t(4, (6, 64)).astype(np.float32) / 50
    x[0, :32] = 0
    x[1, :32] = np.abs(x[1, :32]) + 1
    x[2, :32] = np.arange(32) / 2 - 8  # ties
    writer.add_tensor("f32", x)
    writer.add_tensor("f16", x.astype(np.float16).reshape(2, 3, 64))
    for name in ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"):
        stored = gguf.GGMLQuantizationType[name]
        blocks = gguf.quantize(x, stored)
        writer.add_tensor(name.lower(), blocks, raw_dtype=stored)
        writer.add_tensor(name.lower() + ".values", gguf.dequantize(blocks, stored))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
