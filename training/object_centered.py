"""Train object-centered, the baseline for local-context: a classic Haar cascade on 24x24 windows of the face alone."""

from functools import partial

import haar
import recipe

if __name__ == "__main__":
    recipe.run_recipe("object-centered", partial(haar.build_model, "object-centered"))
