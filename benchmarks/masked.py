"""The masked autoencoder, against BERT in a plain loop, LSA and PCA."""

import time
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, in_ever_less_time, watched
from benchmarks.text import news
from lowdim.core.layout import PADDING
from lowdim.neural.masked.documents import Documents, as_token_rows, padded

SUBWORDS, WIDTH, DEPTH, WINDOW = 4000, 128, 2, 128
TEXT_SECONDS, BERT_SECONDS, IMAGE_SECONDS = 420, 300, 100
BERT_RATE, BERT_TOKENS = 2e-3, 1024


def split_news():
    """Training texts and their topics, and then the test ones."""
    texts, topics = news()
    parts = np.split(np.random.default_rng(0).permutation(len(texts)), [len(texts) * 4 // 5])
    return [([texts[at] for at in part], topics[part]) for part in parts]


def fit_text(texts, **settings):
    return lowdim.fit(texts, "masked-autoencoder", WIDTH, vocabulary_size=SUBWORDS, **settings)


def ids_of(model, texts):
    parts = (part.values for part in model.codec.parts(model._open(texts, {})))
    return padded([row[row != PADDING] for part in parts for row in part], PADDING, np.int32)


def probe(model, train, test):
    """Logistic regression on codes of length 1, with its penalty chosen within the training rows."""
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.3, 3, 30]}, cv=3)
    classifier = make_pipeline(Normalizer(), search).fit(model.encode(train[0]), train[1])
    return f"probe {classifier.score(model.encode(test[0]), test[1]):.1%}"


def on_news(network):
    train, test = split_news()
    fit = partial(fit_text, train[0], network=network, max_time=TEXT_SECONDS)
    seconds, megabytes, model = watched(fit, interval=0.5)
    nats, unigram, count = model.estimator.masked_losses(ids_of(model, test[0])).sum(axis=0)
    loss = f"{nats / count:.3f} nats, {(unigram - nats) / count:.3f} below the unigram model"
    untrained = fit_text(train[0], network=network, hidden=model.estimator.hidden_, max_epochs=0)
    yield (
        f"AG News, {SUBWORDS:,} subwords, codes of {WIDTH}",
        [
            Result(f"lowdim, {network}", seconds, megabytes, f"{probe(model, train, test)}; {loss}"),
            Result("untrained", None, None, probe(untrained, train, test)),
            Result("LSA", None, None, probe(lowdim.fit(train[0], "lsa", WIDTH), train, test)),
        ],
    )


case("masked-transformer")(partial(on_news, "transformer"))
case("masked-lstm")(partial(on_news, "lstm"))


def new_bert():
    from transformers import BertConfig, BertForMaskedLM

    torch.manual_seed(0)
    settings = BertConfig(
        vocab_size=SUBWORDS + 1,  # the last is the mask
        hidden_size=WIDTH,
        num_hidden_layers=DEPTH,
        num_attention_heads=4,
        intermediate_size=2 * WIDTH,
        max_position_embeddings=WINDOW,
        hidden_dropout_prob=0,  # so short a run does not overfit
        attention_probs_dropout_prob=0,
        pad_token_id=None,
    )
    return BertForMaskedLM(settings)


def bert_loss(bert, ids, chosen, inputs):
    labels = ids.masked_fill(~chosen, -100)
    return bert(inputs.clamp(min=0), attention_mask=ids != PADDING, labels=labels).loss


def train_bert(bert, train, seconds, rate):
    """BERT's own masking, batches by length, clipping, warm-up and a linear decay."""
    started, generator = time.perf_counter(), np.random.default_rng(0)
    batches = Documents.read(as_token_rows(train), SUBWORDS).windows(WINDOW).by_length(BERT_TOKENS)
    optimiser = torch.optim.AdamW(bert.parameters(), rate, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    is_mixed = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    while True:
        for batch in (batches[at] for at in generator.permutation(len(batches))):
            if (done := (time.perf_counter() - started) / seconds) >= 1:
                return bert.eval()
            optimiser.param_groups[0]["lr"] = rate * min(done / 0.05, 1 - done)
            ids = torch.from_numpy(batch.matrix(batch.ids, PADDING)).long()
            lots = torch.rand(ids.shape).masked_fill(ids == PADDING, 1) / 0.15
            inputs = torch.where(lots < 0.9, torch.randint_like(ids, SUBWORDS), ids)
            with torch.autocast("cpu", enabled=is_mixed):
                loss = bert_loss(bert, ids, lots < 1, inputs.masked_fill(lots < 0.8, SUBWORDS))
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(bert.parameters(), 1)
            optimiser.step()


@torch.no_grad()
def score_bert(bert, test):
    """At the positions that `masked_losses` hides."""
    documents, nats = Documents.read(as_token_rows(test), SUBWORDS), 0
    hidden = documents.scoring_mask()
    for batch in documents.windows(WINDOW).by_length(BERT_TOKENS):
        ids = torch.from_numpy(batch.matrix(batch.ids, PADDING)).long()
        chosen = torch.from_numpy(batch.matrix(hidden, False))
        nats += float(bert_loss(bert, ids, chosen, ids.masked_fill(chosen, SUBWORDS)) * chosen.sum())
    return nats / hidden.sum()


@case("masked-bert")
def against_bert():
    (train, _), (test, _) = split_news()
    untrained = fit_text(train, max_epochs=0)
    train, test = ids_of(untrained, train), ids_of(untrained, test)
    fit = partial(train_bert, new_bert(), train, BERT_SECONDS, BERT_RATE)
    seconds, megabytes, bert = watched(fit, interval=0.5)
    target = score_bert(bert, test)
    peer = Result("BertForMaskedLM", seconds, megabytes, f"{target:.3f} nats", is_peer=True)

    def judge(model):
        nats = -model.score(test)
        return nats, f"{nats:.3f} nats"

    make = partial(lowdim.MaskedAutoencoder, hidden=(WIDTH,) * DEPTH, vocabulary_size=SUBWORDS)
    ours = in_ever_less_time(make, train, judge, target, seconds, (4, 8, 16, 32, 64))
    yield f"AG News, {DEPTH} layers of {WIDTH}, in ever less time", [*ours, peer]


def hidden_squares(count, side, share):
    across = 28 // side
    ranks = np.random.default_rng(0).random((count, across**2)).argsort()
    return (ranks < share * across**2).reshape(-1, across, across).repeat(side, 1).repeat(side, 2)


def pca_fill(pca, images, hidden):
    """The expected value of each missing pixel under probabilistic PCA, clipped to the pixels' range."""
    gappy = np.where(hidden, np.nan, images).reshape(len(images), -1)
    return pca.filled(gappy).reshape(images.shape).clip(0, 1)


def on_digits(max_time):
    train, test = (part.reshape(-1, 28, 28) for part in datasets.mnist())
    test = test[:500]  # PCA solves a system for each pattern of gaps, which is slow
    model = lowdim.MaskedAutoencoder(32, max_time=max_time)
    seconds, megabytes, _ = watched(partial(model.fit, train), interval=0.5)
    fills = {"lowdim": model.fill}
    for count in (32, 100, 300):
        fills[f"PCA({count})"] = partial(pca_fill, lowdim.PCA(count).fit(train.reshape(-1, 784)))
    for side, share in ((1, 0.5), (7, 0.5), (7, 0.75), (4, 0.75), (14, 0.25)):
        hidden, results = hidden_squares(len(test), side, share), []
        for name, fill in fills.items():
            error = np.mean((fill(test, hidden) - test)[hidden] ** 2)
            cost = (seconds, megabytes) if name == "lowdim" else (None, None)
            results.append(Result(name, *cost, f"squared error {error:.4f} per hidden pixel"))
        yield f"MNIST, {share:.0%} of the {side} x {side} squares hidden", results


case("masked-images")(partial(on_digits, IMAGE_SECONDS))
case("masked-images-short")(partial(on_digits, 15))
