"""Train on scikit-learn's handwritten digits, and print the accuracy on unseen ones."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from brisknet import MLPClassifier

images, labels = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images / 16, labels, stratify=labels, random_state=0)

started = time.perf_counter()
model = MLPClassifier((256, 256), random_state=0).fit(X, y)
seconds = time.perf_counter() - started
print(f"Trained on {len(X):,} digits for {model.n_iter_} epochs in {seconds:.1f} s.")
print(f"Test accuracy: {model.score(X_test, y_test):.1%}")
