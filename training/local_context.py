"""Train local-context, the paper's detector: a classic Haar cascade on 20x20 head-and-shoulders windows."""

from functools import partial

import haar
import recipe

if __name__ == "__main__":
    recipe.run_recipe("local-context", partial(haar.build_model, "local-context"))
