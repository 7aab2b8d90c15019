"""The sizes at which the compiler's verdict changes, in elements. Google documents none of them.

`PROVEN` is the largest size known to map and `REFUSED` the smallest known not to. Between the two, nothing is known.
The rules in `checks` give the evidence for each.
"""

# A flat tensor has one row: every axis but the last two is 1.
MAX_FLAT_ELEMENTS = 192 * 1024

PROVEN_RESHAPE_ELEMENTS = 28 * 28 * 255
PROVEN_ROW_JOINING_ELEMENTS = 3072 * 85  # A RESHAPE to a flat tensor that keeps the last axis.

PROVEN_TRANSPOSE_ELEMENTS = 22 * 22 * 144
PROVEN_SHALLOW_TRANSPOSE_ELEMENTS = 24 * 24 * 144
SHALLOW_TRANSPOSE_CHANNELS = 144
REFUSED_TRANSPOSE_ELEMENTS = 100_000

PROVEN_DENSE_INPUTS = 94_400
REFUSED_DENSE_INPUTS = 7168 * 16

PROVEN_LSTM_FEATURES = 900
PROVEN_SOFTMAX_CLASSES = 16_384
PROVEN_KERNEL_POSITIONS = 40 * 40

# How many values go into one mean.
PROVEN_AVERAGED_POSITIONS = 128 * 64
REFUSED_AVERAGED_POSITIONS = 256 * 128

# Of the output, when the height and the width are doubled.
PROVEN_NEAREST_ELEMENTS = 80 * 80 * 128  # Of any height and width.
PROVEN_NEAREST_SIDE = 128  # Of the height, the width and the channels alike.
REFUSED_NEAREST_ELEMENTS = 256 * 256 * 64
PROVEN_BILINEAR_ELEMENTS = 128 * 128 * 32
REFUSED_BILINEAR_ELEMENTS = 512 * 512 * 32
REFUSED_BILINEAR_FACTOR = 15
