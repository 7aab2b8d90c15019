# The image, and running other targets inside it. See docs/container.md.

ENGINE ?= docker
IMAGE ?= $(or $(EDGETPU_PIPELINE_IMAGE),edgetpu-pipeline:local)
BASE_IMAGE ?= $(EDGETPU_PIPELINE_BASE_IMAGE)

# As with RECIPE, any character in these stays text.
override COMPILER_URL := $(value COMPILER_URL)
override COMPILER_ARCHIVE := $(value COMPILER_ARCHIVE)
export ENGINE IMAGE BASE_IMAGE ACCEPT_COMPILER_LICENCE WITHOUT_COMPILER COMPILER_URL COMPILER_ARCHIVE COMPILER_SHA256

CONTAINER_RUN = sh make/run-in-image.sh

.PHONY: image image-check

image: ## Build the image. ACCEPT_COMPILER_LICENCE=yes puts the compiler in it
	@sh make/build-image.sh "$$ENGINE" build

image-check: ## As root, with no engine or registry: build the image with buildah, and the demo inside it
	@sh make/check-image.sh
