// The plugin of a job, which takes the place of the export's own. It gives the input the student's pair style, whatever
// the input asks for, and talks with listening.py on standard input and output. There is one MPI rank.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <random>
#include <sstream>

#include "atom.h"
#include "comm.h"
#include "command.h"
#include "domain.h"
#include "error.h"
#include "force.h"
#include "input.h"
#include "kspace.h"
#include "lammps.h"
#include "pair_atomnn.h"
#include "update.h"
#include "variable.h"

using namespace LAMMPS_NS;

namespace {

using Words = std::vector<std::string>;
constexpr int DYNAMICS = 1;  // A value of update->whichflag
// So many frames are sent from the start of each command, and at least so many evenly from the whole job.
constexpr bigint FIRST_FRAMES = 16, SAMPLE = 256;

std::string setting(const std::string &name) { return std::getenv(("ATOMNN_JOB_" + name).c_str()); }

// What outlasts `clear`
struct {
    FILE *pipe;
    Input::CommandCreatorMap commands;  // LAMMPS's own
    bool is_flat;
    bigint calls = 0, began = 0, stride = 1, md_steps = 0;
    double kick, jitter;
    std::mt19937 random;
} job;

std::vector<char *> pointers_to(Words &words) {
    std::vector<char *> pointers;
    for (auto &word : words) pointers.push_back(word.data());
    return pointers;
}

void send(const std::string &kind, const Words &words, const std::vector<double> &numbers = {}) {
    std::string line = kind;
    for (auto word : words) {
        std::replace_if(word.begin(), word.end(), [](char own) { return own == '\t' || own == '\n'; }, ' ');
        line += "\t" + word;
    }
    fprintf(job.pipe, "%s\n", line.c_str());
    fwrite(numbers.data(), sizeof(double), numbers.size(), job.pipe);
    if (fflush(job.pipe)) _exit(1);
}

std::string exactly(double value) {
    char text[32];
    snprintf(text, sizeof text, "%.17g", value);
    return text;
}

class Student : public PairAtomnn {
  public:
    // With no forces, the model only stands in, and need not know the state.
    Student(LAMMPS *lmp) : PairAtomnn(lmp) { one_coeff = 0, checks_state = !job.is_flat; }

    // The input's keywords, if it names this style.
    Words keywords;

    void coeff(int n_words, char **words) override {
        Words all(words, words + n_words);
        all.insert(all.begin(), std::to_string(atom->ntypes));
        send("pair_coeff", all);
        ask_for_elements();
    }

    void ask_for_elements() {
        PairAtomnn::settings(keywords.size(), pointers_to(keywords).data());
        Words types(2 * atom->ntypes), coefficients = {"*", "*", setting("MODEL")};
        for (int type = 1; type <= atom->ntypes; type++)
            types[2 * type - 2] = exactly(atom->mass && atom->mass_setflag[type] ? atom->mass[type] : 0);
        for (const auto &symbol : utils::split_words(atom->labelmapflag ? setting("SYMBOLS") : ""))
            if (input->variable->compute_equal("is_typelabel(atom," + symbol + ")"))
                types[2 * int(input->variable->compute_equal("label2type(atom," + symbol + ")")) - 1] = symbol;
        send("types", types);
        is_allowed.assign(atom->ntypes + 1, false);
        for (int type = 1; type <= atom->ntypes; type++) {
            double mass;
            if (!(std::cin >> coefficients.emplace_back() >> is_allowed[type] >> mass)) _exit(1);
            if (mass && atom->mass) atom->set_mass(FLERR, type, mass);
        }
        if (coefficients != bound) PairAtomnn::coeff(coefficients.size(), pointers_to(coefficients).data());
        bound = coefficients;
        const bool is_periodic = domain->xperiodic || domain->yperiodic || domain->zperiodic;
        if (coulomb && is_periodic && !force->kspace) {  // The input's own line was for another potential.
            Words accuracy = {"1e-5"};
            force->create_kspace("pppm", 0);
            force->kspace->settings(1, pointers_to(accuracy).data());
        }
    }

    void init_style() override {
        if (domain->dimension != 3) error->all(FLERR, "atomnn needs dimension 3");
        if (force->bond || force->angle || force->dihedral || force->improper)
            if (atom->nbonds || atom->nangles || atom->ndihedrals || atom->nimpropers)
                error->all(FLERR, "atomnn gives all of the energy, so the input must have no bonded terms");
        PairAtomnn::init_style();
    }

    void compute(int eflag, int vflag) override {
        const bigint before = job.calls++ - job.began;
        const bool is_md = update->whichflag == DYNAMICS;
        const char *kind = !before ? "start" : is_md ? "step" : "minimize";
        job.md_steps += is_md && !update->setupflag;
        if (job.calls > 2 * SAMPLE * job.stride) job.stride *= 2;
        if (std::any_of(atom->type, atom->type + atom->nlocal, [&](int type) { return !is_allowed[type]; })) {
            report(kind);
            _exit(1);  // The other end sees why.
        }
        int n_dimensions;
        double *all_scales = *static_cast<double **>(extract("scale", n_dimensions));
        if (job.is_flat) std::fill_n(all_scales, (atom->ntypes + 1) * (atom->ntypes + 1), 0);
        PairAtomnn::compute(eflag, vflag);
        if (is_md && job.kick) shake(eflag && !vflag);
        if (before < FIRST_FRAMES || (job.calls - 1) % job.stride == 0) report(kind);
    }

    void report(const char *kind) {
        if (!atom->nlocal) return;
        const double *h = domain->h, *low = domain->boxlo;
        std::vector<double> numbers = {h[0], 0, 0, h[5], h[1], 0, h[4], h[3], h[2]};
        numbers.insert(numbers.end(), domain->periodicity, domain->periodicity + 3);
        numbers.insert(numbers.end(), {eflag_global ? eng_vdwl : NAN, largest_force()});
        for (int i = 0; i < atom->nlocal; i++) {
            const double *x = atom->x[i], *v = atom->v[i];
            const double mass = atom->rmass ? atom->rmass[i] : atom->mass[atom->type[i]];
            const double kinetic = force->mvv2e * mass * (v[0] * v[0] + v[1] * v[1] + v[2] * v[2]) / 2;
            numbers.insert(numbers.end(), {double(atom->tag[i]), double(atom->type[i])});
            numbers.insert(numbers.end(), {x[0] - low[0], x[1] - low[1], x[2] - low[2], kinetic});
        }
        Words counts;
        for (bigint count : {bigint(atom->nlocal), job.calls - 1, job.md_steps, bigint(domain->box_change)})
            counts.push_back(std::to_string(count));
        send(kind, counts, numbers);
    }

  private:
    // In the middle of a step, the images of an atom still hold their shares of its force.
    double largest_force() {
        std::map<tagint, std::array<double, 3>> sums;
        const int n_sites = atom->nlocal + (update->whichflag ? atom->nghost : 0);
        for (int i = 0; i < n_sites && atom->tag_enable; i++)
            for (int k = 0; k < 3; k++) sums[atom->tag[i]][k] += atom->f[i][k];
        double largest = 0;
        for (const auto &entry : sums)
            for (double component : entry.second) largest = std::max(largest, std::abs(component));
        return largest;
    }

    // So that a run with fixed seeds takes another course. Monte Carlo asks for the energy alone.
    void shake(bool is_trial) {
        std::normal_distribution<double> normal;
        if (is_trial) eng_vdwl += job.jitter * normal(job.random);
        for (int k = 0; k < 3 * atom->nlocal; k++) atom->f[0][k] += job.kick * normal(job.random);
    }

    Words bound;
    std::vector<int> is_allowed;
};

// It has the name that the input gave, so that fix adapt and compute pair find it.
void install(LAMMPS *lmp, const Words &style) {
    const bool is_special = style.empty() || style[0] == "none" || utils::strmatch(style[0], "^hybrid");
    const std::string name = is_special ? "atomnn" : style[0];
    auto &styles = *lmp->force->pair_map;
    const auto others = styles;
    styles[name] = [](LAMMPS *own) -> Pair * { return new Student(own); };
    lmp->force->create_pair(name, 0);
    styles = others;
    if (!style.empty() && style[0] == "atomnn")
        static_cast<Student *>(lmp->force->pair)->keywords.assign(style.begin() + 1, style.end());
    send("pair_style", style);
}

// Goes round each of the commands that LAMMPS keeps in a table. All that need forces or masses are among them.
struct Around : Command {
    using Command::Command;

    void command(int n_words, char **given) override {
        const std::string name = input->command;
        Words words(given, given + n_words);
        if (domain->box_exist) {
            if (!dynamic_cast<Student *>(force->pair)) install(lmp, {});
            static_cast<Student *>(force->pair)->ask_for_elements();
        }
        if (job.is_flat && name == "run" && n_words) {
            job.md_steps += utils::bnumeric(FLERR, given[0], false, lmp);
            words = {"0"};
        } else if (job.is_flat && name == "minimize" && n_words == 4) {
            words[2] = "0";
        }
        job.began = job.calls;
        const bigint before = job.calls;
        std::unique_ptr<Command>(job.commands.at(name)(lmp))->command(words.size(), pointers_to(words).data());
        auto *student = dynamic_cast<Student *>(force->pair);
        if (student && job.calls > before) student->report("stop");
    }
};

// atomnn_job WORDS, where script.py has put the first word before a command of the input's
struct Job : Command {
    using Command::Command;

    void command(int n_words, char **given) override {
        const Words words(given, given + n_words);
        if (words[0] == "start") {
            input->file(setting("INPUT").c_str());
            send_result();
        } else if (words[0] == "pair_style") {
            if (n_words > 2 && words[1] == "hybrid/scaled")
                error->all(FLERR, "atomnn cannot keep the arguments of pair_style hybrid/scaled in a job");
            const auto has = [&](const char *word) { return std::count(words.begin(), words.end(), word) > 0; };
            if (has("atomnn") && has("field"))
                error->all(FLERR, "atomnn cannot take a field in a job, since the teacher has none; learn without it");
            if (has("atomnn") && words[1] != "atomnn" && (has("charge") || has("multiplicity")))
                error->all(FLERR, "atomnn cannot keep a state within pair_style " + words[1] + " in a job");
            install(lmp, {words.begin() + 1, words.end()});
        } else if (words[0] == "quit") {
            if (n_words > 1 && words[1] != "0") error->all(FLERR, "The input quit with status " + words[1]);
            send_result();
            input->one("quit");
        }
    }

    void send_result() {
        Variable &variables = *input->variable;
        const int place = variables.find("result");
        Words words;
        if (place >= 0 && variables.equalstyle(place)) {
            words = {exactly(variables.compute_equal(place))};
        } else if (place >= 0 && variables.vectorstyle(place)) {
            double *values;
            words = {"["};
            const int count = variables.compute_vector(place, &values);
            for (int k = 0; k < count; k++) words.push_back(exactly(values[k]));
        } else if (place >= 0) {
            const char *text = variables.retrieve("result");
            if (!text) error->all(FLERR, "atomnn needs a variable result of style equal, vector or string");
            words = {text};
        }
        send("end", words);
    }
};

template <class Kind>
Command *make(LAMMPS *lmp) {
    return new Kind(lmp);
}

}  // namespace

// It registers nothing, so LAMMPS never unloads it. From here on, the screen is standard error.
extern "C" void lammpsplugin_init(void *lammps, void *, void *) {
    auto *lmp = static_cast<LAMMPS *>(lammps);
    if (lmp->comm->nprocs > 1) lmp->error->all(FLERR, "atomnn runs a job on one MPI rank");
    fflush(stdout);
    job.pipe = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "wb");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    send("atomnn_job", {});
    unsigned seed;
    std::istringstream(setting("SHAKING")) >> seed >> job.kick >> job.jitter;
    job.random.seed(seed);
    job.is_flat = setting("FLAT") == "1";
    auto &commands = *lmp->input->command_map;
    job.commands = commands;
    for (auto &entry : commands) entry.second = make<Around>;
    commands["atomnn_job"] = make<Job>;
}
