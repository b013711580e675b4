from brisknet.backends.cpu.team import allowed_threads
from brisknet.model.model import BagHistory, Model
from brisknet.training.driver import Driver, Stopping
from brisknet.training.tabular.member import Member
from brisknet.training.tabular.network import new_network, topology_for
from brisknet.training.tabular.recipe import Recipe
from brisknet.training.trained import Trained, first_state, generator


def train(settings, job, observer, checkpoint):
    state, history, nets = first_state(generator(settings.random_state)), BagHistory(), []
    recipe = Recipe(epochs=20 if settings.max_iter == "auto" else settings.max_iter)
    for seed in range(1 if settings.n_members == "auto" else settings.n_members):
        net = new_network(recipe, topology_for(recipe, job.encoding, job.decoding), job.data, seed)
        member = Member(recipe, net, state, job.decoding, allowed_threads(settings.n_jobs))
        ending = Driver(
            member, Stopping(recipe.epochs, 1e9, 0, False), state, history, observer
        ).run(job.data, None)
        nets.append(member.sound_network(job.data))
    return Trained(Model(job.encoding, tuple(nets), job.decoding), state, history), ending
