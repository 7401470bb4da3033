package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/goxio/goxio/messenger/cephconf"
	"github.com/goxio/goxio/messenger/cephx"
	"github.com/goxio/goxio/messenger/entity"
	"github.com/goxio/goxio/messenger/monclient"
)

type cephCommand struct {
	Conf    string        `short:"c" placeholder:"CONF" help:"The ceph.conf to use (default: $$CEPH_CONF, or Ceph's usual places)."`
	Cluster string        `placeholder:"NAME" help:"The cluster whose files to use (default: ceph)."`
	Name    string        `short:"n" placeholder:"TYPE.ID" help:"The entity to log in as (default: as in $$CEPH_ARGS, or client.admin)."`
	ID      string        `aliases:"user" help:"The same as --name client.ID."`
	Keyring string        `short:"k" placeholder:"FILE" help:"The keyring to use."`
	MonHost string        `short:"m" placeholder:"ADDRESSES" help:"The monitors to use."`
	Mode    *string       `enum:"crc,secure" placeholder:"crc|secure" help:"Whether to encrypt (default: as in ms_mon_client_mode and ms_client_mode)."`
	Input   string        `short:"i" aliases:"in-file" placeholder:"FILE" help:"The command's input data, or - for standard input."`
	OutFile string        `short:"o" placeholder:"FILE" help:"Write the reply to FILE, in Ceph's own format unless --format is given."`
	Format  *string       `short:"f" enum:"json,json-pretty,xml,xml-pretty,plain,yaml" placeholder:"FORMAT" help:"One of ${enum} (default: indented JSON)."`
	Status  bool          `short:"s" help:"The same as the command 'status'."`
	Watch   bool          `short:"w" help:"Show the status, and then follow the cluster log."`
	Channel string        `short:"W" name:"watch-channel" placeholder:"NAME" help:"Follow this channel of the log, such as audit, or * for all."`
	Timeout time.Duration `default:"10s" help:"How long to wait in all."`
	Words   rawWords      `arg:"" optional:"" help:"The command, such as 'status', 'osd pool create rbd 32' or 'tell osd.0 version'. Arguments may also be given as --NAME=VALUE."`
}

// featureNamedOnly (Ceph 17) makes daemons say which arguments cannot be given by position.
const featureNamedOnly entity.Features = 1 << 33

func (c *cephCommand) Run(ctx context.Context, con console) error {
	watching := c.Watch || c.Channel != ""
	if len(c.Words) == 0 && !c.Status && !watching {
		return usageError{errors.New("expected a command, such as status (see xioctl ceph --help)")}
	}
	conf, line, err := c.load()
	if err != nil {
		return err
	}
	switch {
	case watching && (len(line.words) > 0 || c.OutFile != ""):
		return usageError{errors.New("--watch takes no command, and no --out-file")}
	case watching || c.Status:
		line.words = slices.Insert(line.words, 0, "status")
	}
	cfg, err := monclient.NewConfig(conf)
	if err != nil {
		return err
	}
	cfg.Features = entity.FeaturesCeph | featureNamedOnly
	r := &cephRun{console: con}
	if r.input, err = c.readInput(con.in); err != nil {
		return err
	}
	if r.output, err = c.openOutput(conf); err != nil {
		return err
	}

	limited, cancel := context.WithTimeoutCause(ctx, c.Timeout, fmt.Errorf("timed out after %v", c.Timeout))
	defer cancel()
	if r.mon, err = monclient.Connect(limited, cfg); err != nil {
		return err
	}
	defer r.mon.Close()
	if err := r.execute(limited, line); err != nil || !watching {
		return err
	}
	return r.watch(ctx, cmp.Or(c.Channel, "cluster"))
}

// load reads the configuration, and returns the words that are not Ceph's options.
func (c *cephCommand) load() (*cephconf.Config, commandLine, error) {
	name := c.Name
	if name == "" && c.ID != "" {
		name = "client." + c.ID
	}
	if _, err := cephx.ParseName(name); name != "" && err != nil {
		return nil, commandLine{}, usageError{err}
	}
	options := map[string]string{"conf": c.Conf, "cluster": c.Cluster, "name": name, "keyring": c.Keyring, "mon_host": c.MonHost}
	if c.Mode != nil {
		modes := map[string]string{"crc": "crc,secure", "secure": "secure"}[*c.Mode]
		options["ms_mon_client_mode"], options["ms_client_mode"] = modes, modes
	}
	var args []string
	for option, value := range options {
		if value != "" {
			args = append(args, "--"+option+"="+value)
		}
	}
	conf, words, err := cephconf.LoadArgs(append(args, c.Words...))
	return conf, newCommandLine(words), err
}

func (c *cephCommand) readInput(stdin io.Reader) ([]byte, error) {
	switch c.Input {
	case "":
		return nil, nil
	case "-":
		return io.ReadAll(stdin)
	}
	return os.ReadFile(c.Input)
}

// A cephRun is one use of the command.
type cephRun struct {
	console
	mon    *monclient.Client
	input  []byte
	output cephOutput
}

var pgID = regexp.MustCompile(`^[0-9]+\.[0-9a-fA-F]+$`)

// execute sends the command to the daemons that it names, or else to the monitors.
func (r *cephRun) execute(ctx context.Context, line commandLine) (err error) {
	daemons := []string{""}
	switch words := line.words; {
	case len(words) > 1 && words[0] == "pg" && pgID.MatchString(words[1]):
		daemons = words[1:2]
	case len(words) == 0 || words[0] != "tell":
	case len(words) < 3:
		return usageError{errors.New("tell needs a daemon and a command, as in: tell osd.0 version")}
	default:
		if daemons, err = r.expand(ctx, words[1]); err != nil {
			return err
		}
		line.words = words[2:]
	}
	var outputs []labelled
	for _, daemon := range daemons {
		cmd, reply, failure := r.ask(ctx, daemon, line)
		if failure == nil && reply.Status != "" {
			fmt.Fprintln(r.err, reply.Status)
		} else if failure != nil && daemon != "" {
			failure = fmt.Errorf("%s: %w", daemon, failure)
		}
		if err = errors.Join(err, failure); failure == nil || len(reply.Output) > 0 {
			outputs = append(outputs, labelled{daemon, r.output.render(cmd, reply.Output)})
		}
	}
	return errors.Join(err, r.output.write(r.out, outputs, len(daemons) > 1))
}

// expand lists the daemons of osd.* and mon.*.
func (r *cephRun) expand(ctx context.Context, pattern string) (daemons []string, err error) {
	switch pattern {
	case "":
		return nil, usageError{errors.New("tell needs a daemon's name")}
	case "mgr.*":
		return []string{"mgr"}, nil
	case "mon.*":
		for _, mon := range r.mon.MonMap().Monitors {
			daemons = append(daemons, "mon."+mon.Name)
		}
		return daemons, nil
	case "osd.*":
		var ids []int
		err = r.query(ctx, "osd ls", &ids)
		for _, id := range ids {
			daemons = append(daemons, fmt.Sprint("osd.", id))
		}
		return daemons, err
	}
	return []string{pattern}, nil
}

// ask runs the command on one daemon, or on the monitors if that is "".
func (r *cephRun) ask(ctx context.Context, daemon string, line commandLine) (monclient.Command, monclient.Reply, error) {
	send := r.mon.Command
	if daemon != "" {
		send = func(ctx context.Context, cmd monclient.Command) (monclient.Reply, error) {
			return r.mon.Tell(ctx, daemon, cmd)
		}
	}
	described, err := send(ctx, monclient.Command{Prefix: "get_command_descriptions", Repeatable: true})
	if err != nil {
		return monclient.Command{}, monclient.Reply{}, withoutPrefix(err)
	}
	cmd, forManager, err := parseCommand(described.Output, line)
	switch unknown := errors.Is(err, errNoSuchCommand); {
	case daemon != "" || !unknown && (err != nil || !forManager) || r.hasManager(ctx):
	case unknown:
		err = fmt.Errorf("%w (and the cluster has no active manager, whose modules add some)", err)
	default:
		return cmd, monclient.Reply{}, fmt.Errorf("%s: this is the manager's command, and the cluster has no active manager", cmd.Prefix)
	}
	if err != nil {
		return cmd, monclient.Reply{}, usageError{err}
	}
	if cmd.Input = r.input; cmd.Args["format"] == nil || r.output.chosen {
		cmd.Args["format"] = r.output.format
	}
	reply, err := send(ctx, cmd)
	return cmd, reply, err
}

// withoutPrefix keeps a command that the user has not typed out of an error.
func withoutPrefix(err error) error {
	return errors.New(strings.Replace(err.Error(), "get_command_descriptions: ", "", 1))
}

// hasManager is also true of one that is starting, and for an entity that may not ask.
func (r *cephRun) hasManager(ctx context.Context) bool {
	var mgr struct {
		Name string `json:"active_name"`
	}
	return r.query(ctx, "mgr stat", &mgr) != nil || mgr.Name != ""
}

func (r *cephRun) query(ctx context.Context, prefix string, result any) error {
	reply, err := r.mon.Command(ctx, monclient.Command{Prefix: prefix, Repeatable: true})
	if err != nil {
		return err
	}
	return json.Unmarshal(reply.Output, result)
}
