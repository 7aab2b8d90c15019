"""The flags for a model's front and its state."""

from edgetpu_pipeline.tasks.flags import Flag

STATE = Flag("state", "INPUT=OUTPUT: this output is that input in the next call. Repeatable.", "list", "data.state")
FRONT_FLAGS = (
    STATE,
    Flag("front", "Whether first operators may run on the host: auto (default) or none.", key="output.front"),
    Flag("front-until", "Keep the model up to this layer on the host, in float.", key="output.front_until"),
)
